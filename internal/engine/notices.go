package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/internal/engine/journal"
)

// noticeSpacing lets the notices of a busy node share messages.
const noticeSpacing = 2 * allocation.Millisecond

// followNotices has a line read the journal of notices in the first tag that its shard
// serves. Each shard has one, so that their load divides as that of the records does.
func (d *Driver) followNotices(l *line, tag int) {
	if l.notices != nil && l.notices.Journal().Tag == tag {
		return
	}
	d.unfollow(l.notices)
	j := allocation.Journal{Name: "notices", Tag: tag, Capacity: closure.MaxClosures, Evict: true}
	l.notices = journal.NewFeed(j, func(e allocation.Entry, now micros) {
		_ = d.ReceiveNotices([]byte(e.Body), now) // what Weir did not write is no notice
	})
	d.Follow(l.notices)
}

// ReceiveNotices takes in one of some node's Work.Notices. It needs no Step.
func (d *Driver) ReceiveNotices(message []byte, now allocation.Micros) error {
	notices, err := d.table.Closures().Receive(message, d.engine.clock.Ahead(), now)
	d.counts.NoticesReceived += int64(notices)
	return err
}

// sendNotices hands over the notices that may go now, and returns when more may.
func (d *Driver) sendNotices(now micros, work *Work) micros {
	closures := d.table.Closures()
	if !closures.Unsent() {
		return never
	}
	if now < d.nextNotices && !d.Closed() {
		return d.nextNotices
	}
	for _, reset := range closures.Resets(d.engine.clock.Ahead()) {
		if work.Notices = append(work.Notices, []byte(reset.Body)); !d.engine.config.InProcess {
			d.routes[allocation.KeyID(reset.ID).Tag()].notices.PostNow(reset)
		}
	}
	messages, count := closures.Messages(d.engine.clock.Ahead())
	work.Notices, work.NoticeCount = append(work.Notices, messages...), count
	d.counts.NoticesSent, d.nextNotices = d.counts.NoticesSent+int64(work.NoticeCount), now+noticeSpacing
	return never
}
