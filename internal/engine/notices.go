package engine

import (
	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/closure"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/wire"
)

const (
	// noticeSpacing lets the notices of a busy node share messages.
	noticeSpacing = 2 * allocation.Millisecond
	// A peer whose batches this node has passed to Redis in the last relayMemory cannot hear
	// Redis's notices either.
	relayMemory = 2 * allocation.Second
)

// followNotices has a shard's first tag keep a journal of the notices that last, and a stream
// of all the latest. Each shard has its own, so that their load divides as that of the records does.
func (d *Driver) followNotices(s *shard) {
	if s.notices != nil && s.notices.Journal().Tag == s.tag {
		return
	}
	d.unfollow(s.notices, s.closures)
	stream := allocation.Journal{Name: "closures", Tag: s.tag, Capacity: closure.StreamSize, Keep: MessageLife, Stream: true}
	s.notices, s.closures = d.newNoticeFeed(s.tag), journal.NewFeed(stream, func(e allocation.Entry, now micros) {
		if !d.knowsClock { // by a guess, a closure that ended long ago could seem to last
			return
		}
		notices, _ := d.table.Closures().ReceiveStream([]byte(e.Body), d.engine.clock.Ahead(), now) // what Weir did not write is no notice
		d.counts.NoticesReceived += int64(notices)
	})
	d.followers = append(d.followers, &follower{Follower: s.closures, home: true})
}

func (d *Driver) newNoticeFeed(tag int) *journal.Feed {
	j := allocation.Journal{Name: "notices", Tag: tag, Capacity: closure.MaxClosures, Evict: true}
	feed := journal.NewFeed(j, func(e allocation.Entry, now micros) {
		_ = d.hearNotices([]byte(e.Body), now) // what Weir did not write is no notice
	})
	d.followers = append(d.followers, &follower{Follower: feed, home: true})
	return feed
}

func (d *Driver) noticeFeed(e allocation.Entry) *journal.Feed {
	if s := d.homes[allocation.KeyID(e.ID).Tag()]; s != nil {
		return s.notices
	}
	return d.notices
}

// ReceiveNotices takes in one of some node's Work.Notices. It needs no Step.
func (d *Driver) ReceiveNotices(message []byte, now allocation.Micros) error {
	waiting := len(d.outgoing)
	if d.gossipNotices(message, false, now); len(d.outgoing) > waiting {
		d.engine.config.Wake()
	}
	return d.hearNotices(message, now)
}

func (d *Driver) hearNotices(message []byte, now micros) error {
	notices, err := d.table.Closures().Receive(message, d.engine.clock.Ahead(), now)
	d.counts.NoticesReceived += int64(notices)
	return err
}

// gossipNotices sends a message to all peers, or only to those that reach Redis through this node.
func (d *Driver) gossipNotices(message []byte, toAll bool, now micros) {
	if toAll || now-relayMemory < d.relayedAt {
		d.broadcast(&wire.Message{Kind: wire.Notices, Notices: string(message)}, func(p *peer) bool { return toAll || now-relayMemory < p.relayedAt }, now)
	}
}

// sendNotices hands over the notices that may go now, and returns when more may.
func (d *Driver) sendNotices(now micros, work *Work) micros {
	closures, ahead := d.table.Closures(), d.engine.clock.Ahead()
	if !closures.Unsent() {
		return never
	}
	if now < d.nextNotices && !d.Closed() {
		return d.nextNotices
	}
	work.Notices, work.NoticeCount = closures.Messages(ahead)
	resets, kept := closures.Resets(ahead), closures.Kept(ahead)
	for _, reset := range resets {
		work.Notices = append(work.Notices, []byte(reset.Body))
	}
	for _, message := range work.Notices {
		d.gossipNotices(message, !d.hasRedis(), now)
	}
	for _, notice := range closures.Streamed(ahead) {
		d.stream(notice, now)
	}
	if !d.engine.config.alone() {
		d.keepNotices(resets, kept)
	}
	d.counts.NoticesSent, d.nextNotices = d.counts.NoticesSent+int64(work.NoticeCount), now+noticeSpacing
	return never
}

// stream has a notice go with its shard's next batch. That leaves within a third of the
// closure, so that the other nodes have time to hear of it, but need not within an interval.
func (d *Driver) stream(notice allocation.Entry, now micros) {
	if s := d.homes[allocation.KeyID(notice.ID).Tag()]; s != nil && !s.line().Down() {
		s.closures.Post(notice)
		s.line().reports.leaveBy(now + max((notice.Until-d.engine.LedgerTime(now))/3, d.engine.config.SyncInterval))
	}
}

func (d *Driver) keepNotices(resets, closures []allocation.Entry) {
	for _, reset := range resets {
		d.noticeFeed(reset).PostNow(reset)
	}
	for _, closure := range closures {
		d.noticeFeed(closure).Post(closure)
	}
}
