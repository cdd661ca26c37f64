package node

import (
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/notices"
)

// A noticeChannel tells the fleet which keys of approximate rules are closed. It costs
// two connections, so it is only opened once a policy has such a rule.
type noticeChannel struct {
	client  redis.UniversalClient // nil without Redis
	opening sync.Once
	channel atomic.Pointer[notices.Channel]

	warned, warnedMalformed atomic.Bool
}

func (n *Node) openNotices() {
	if c := &n.notices; c.client != nil {
		c.opening.Do(func() { c.channel.Store(notices.Open(c.client, n.prefix, n.onNotices)) })
	}
}

func (n *Node) closeNotices() {
	n.notices.opening.Do(func() {}) // a later policy must not open it
	if channel := n.notices.channel.Load(); channel != nil {
		channel.Close()
	}
}

func (n *Node) publishNotices(messages [][]byte) {
	if channel := n.notices.channel.Load(); channel != nil {
		for _, message := range messages {
			channel.Publish(message)
		}
	}
}

func (n *Node) onNotices(message []byte) {
	n.driver.mu.Lock()
	err := n.driver.engine.ReceiveNotices(message, n.now())
	n.driver.mu.Unlock()
	if err != nil && !n.notices.warnedMalformed.Swap(true) {
		n.log.Warn("weir: ignoring malformed notices; does something else publish on Weir's channel?", "error", err)
	}
}

func (n *Node) noticeStats() notices.Stats {
	if channel := n.notices.channel.Load(); channel != nil {
		return channel.Stats()
	}
	return notices.Stats{}
}

func (n *Node) noticeError() string {
	if stats := n.noticeStats(); !stats.Subscribed && stats.Err != nil && n.driver.ctx.Err() == nil {
		return stats.Err.Error()
	}
	return ""
}

// checkNotices warns if Redis answers syncs but carries no notices, as an ACL can have it.
func (n *Node) checkNotices() {
	cause := n.noticeError()
	if warned := n.notices.warned.Swap(cause != ""); cause != "" && !warned {
		n.log.Warn("weir: cannot hear notices; approximate rules are less accurate meanwhile", "error", cause)
	}
}
