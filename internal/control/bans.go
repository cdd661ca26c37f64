package control

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/control/denials"
	"github.com/weir/weir/internal/control/journal"
	"github.com/weir/weir/internal/override"
)

const (
	// messageLife is how long a report, a question or an answer waits for its readers.
	messageLife = 5 * allocation.Second
	// Every node reads every report, so in a larger fleet than this, nodes take turns to send one.
	maxReporters = 50
)

// Denied counts a denial of a key that has no override. If that bans the key, it returns for how long.
func (c *Control) Denied(ruleName, key string) (banned time.Duration) {
	r := c.rule(ruleName)
	if r == nil || r.Ban.For == 0 {
		return 0
	}
	who := denials.Key{Rule: ruleName, ID: override.NewID(key)}
	if verdict, earned := c.denials.Denied(who, shown(r.Rule, key), c.clock.Now(), r.Ban.After); earned && c.ban(r, who, verdict) {
		return r.Ban.For
	}
	return 0
}

// ban dates a ban by the denial that earned it, so all nodes that reach the verdict agree on
// its end, and none undoes a later lifting.
func (c *Control) ban(r *rule, who denials.Key, verdict denials.Verdict) (taken bool) {
	e := Entry{Rule: r.Name, Kind: Ban, Subject: Subject{ID: who.ID, Key: []byte(verdict.Text)}}
	until := verdict.At + allocation.ToMicros(r.Ban.For)
	if !c.bans.Offer(journal.Entry{ID: e.id(), At: verdict.At, Until: until, Body: e.encode()}) {
		return false
	}
	total := c.banned.Add(1)
	// A flood of bans must not become a flood of the log.
	if last, now := c.banLogged.Load(), int64(c.clock.Local()); now-last >= int64(allocation.Second) && c.banLogged.CompareAndSwap(last, now) {
		e.Until = time.UnixMicro(int64(until))
		c.config.Log.Info("weir: key banned", append(e.attrs(), "bans_since_start", total)...)
	}
	return true
}

func (c *Control) onBan(event journal.Event) {
	switch e, known := c.apply(event); {
	case known && event.Change == journal.Started:
		c.denials.Forget(denials.Key{Rule: e.Rule, ID: e.ID})
	case known && event.Change == journal.Removed:
		c.config.Log.Info("weir: ban lifted", e.attrs()...)
	}
}

// shareDenials counts the other nodes' reports, and sends this node's.
func (c *Control) shareDenials(ctx context.Context, head journal.Cursor, nodes int) error {
	if head != c.denialsRead {
		if err := c.store.Read(ctx, denialsJournal, &c.denialsRead, c.countReport); err != nil {
			return err
		}
	}
	if turns := (nodes + maxReporters - 1) / maxReporters; c.polls%turns != int(c.name[0])%turns {
		return nil
	}
	batches := c.denials.Report(fleetBudget / min(nodes, maxReporters))
	if len(batches) == 0 {
		return nil
	}
	return c.store.Append(ctx, denialsJournal, c.message(uint64(c.polls), denials.Encode(batches)))
}

// message returns an entry whose ID is this node's name and a number.
func (c *Control) message(number uint64, body string) journal.Entry {
	return journal.Entry{ID: [16]byte(binary.BigEndian.AppendUint64(c.name[:], number)), Until: messageLife, Body: body}
}

func (c *Control) isOwn(message journal.Entry) bool { return [8]byte(message.ID[:]) == c.name }

func (c *Control) countReport(report journal.Entry) {
	if c.isOwn(report) {
		return
	}
	for _, batch := range denials.Decode(report.Body) {
		r := c.rule(batch.Rule)
		if r == nil || r.Ban.For == 0 {
			continue
		}
		// Denials from before the end of the last ban have been paid for.
		if last, _ := c.bans.Get(entryID(batch.Rule, batch.ID)); batch.Last < last.Until {
			continue
		}
		if verdict, earned := c.denials.Reported(batch, r.Ban.After); earned {
			c.ban(r, batch.Key, verdict)
		}
	}
}
