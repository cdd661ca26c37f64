package engine

import (
	"encoding/binary"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/denials"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/localbucket"
)

const (
	// MessageLife is how long an entry that is only for running nodes waits for its readers.
	MessageLife = 5 * allocation.Second
	// fleetBudget is how many bans, restored overrides or denied keys the whole fleet sends
	// to the ledger in one round of polls, of each kind.
	fleetBudget = 2048
	// Every node reads every report of denials, so in a larger fleet, nodes take turns to send one.
	maxReporters = 50
)

// countTowardBan counts a request's denial, and makes it the first of a ban if it has earned one.
func (l *Limiter) countTowardBan(key string, cost tokens, r *Result, now micros) {
	v, e := l.rule.version.Load(), l.rule.engine
	if v.Ban.For == 0 || r.Allowed || !r.OverLimit || r.Verdict == localbucket.Blocked || r.Verdict == localbucket.Banned {
		return
	}
	// It is no ground if it is a guess, if other keys have used the limit up, or if an operator has decided.
	if r.Guess() || r.Limit == SharedLimit || l.Overridden(key) {
		return
	}
	at := now + e.clock.Ahead()
	denial := denials.Denial{Key: denials.Key{Rule: v.spec.Name, ID: override.NewID(key)}, Text: override.Shown(v.spec, key), At: at, RoomAt: at + r.RetryAfter}
	if r.Limit == OwnLimit && r.Verdict == localbucket.Denied {
		denial.Doubt.Requests, denial.Doubt.PerMicro = r.Plan.Doubt(r.Tier, cost, v.ChargeAlways)
	}
	if verdict, earned := e.denials.Denied(denial, v.Ban.After); earned && e.ban(verdict, v.Ban.For, now) {
		r.Verdict, r.Remaining, r.RetryAfter = localbucket.Banned, 0, max(r.RetryAfter, allocation.ToMicros(v.Ban.For))
		r.ResetAfter = max(r.ResetAfter, r.RetryAfter)
	}
}

// ban dates a ban by the denial that earned it, so all nodes that reach the verdict agree on
// its end, and none undoes a later lifting.
func (e *Engine) ban(last denials.Denial, lasts time.Duration, now micros) (taken bool) {
	ban := override.Entry{Rule: last.Rule, Kind: override.Ban, Subject: override.Subject{ID: last.ID, Key: []byte(last.Text)}}
	until := last.At + allocation.ToMicros(lasts)
	if last.RoomAt > until {
		ban.RoomAt = last.RoomAt
	}
	if !e.Bans.Offer(allocation.Entry{ID: ban.EntryID(), At: last.At, Until: until, Body: ban.Encode()}, now) {
		return false
	}
	ban.Until = time.UnixMicro(int64(until))
	e.config.OnBan(ban)
	e.config.Wake() // to end it on time
	return true
}

// followDenials has the driver read the other nodes' denials, while any rule bans.
func (d *Driver) followDenials() {
	switch bans := d.engine.banning.Load(); {
	case bans && d.denials == nil:
		d.denials = journal.NewFeed(allocation.Journal{Name: "denials", Tag: allocation.ControlTag, Capacity: 512, Evict: true}, d.countReport)
		d.Follow(d.denials)
	case !bans && d.denials != nil:
		d.unfollow(d.denials)
		d.denials = nil
	}
}

// shareBans prepares what the next poll tells the fleet: denials, bans, and any overrides
// that the ledger has lost.
func (d *Driver) shareBans() {
	e, nodes := d.engine, d.fleet.Nodes
	e.Overrides.Allow(max(fleetBudget/nodes, 1))
	e.Bans.Allow(max(fleetBudget/nodes, 1))
	d.followDenials()
	d.reports++
	if turns := int64((nodes + maxReporters - 1) / maxReporters); d.denials == nil || (d.reports+int64(e.config.Node))%turns != 0 {
		return
	}
	if batches := e.denials.Report(fleetBudget / min(nodes, maxReporters)); len(batches) > 0 {
		d.denials.Post(e.Message(uint64(d.reports), denials.Encode(batches)))
	}
}

// Message returns a short-lived entry whose ID is this node's and a number.
func (e *Engine) Message(number uint64, body string) allocation.Entry {
	m := allocation.Entry{Until: MessageLife, Body: body}
	binary.BigEndian.PutUint64(m.ID[:], uint64(e.config.Node))
	binary.BigEndian.PutUint64(m.ID[8:], number)
	return m
}

// Wrote reports whether a message is this node's own.
func (e *Engine) Wrote(message allocation.Entry) bool {
	return binary.BigEndian.Uint64(message.ID[:]) == uint64(e.config.Node)
}

func (d *Driver) countReport(report allocation.Entry, now micros) {
	e := d.engine
	if e.Wrote(report) {
		return
	}
	for _, batch := range denials.Decode(report.Body) {
		l := e.Limiter(batch.Rule)
		if l == nil || l.Terms().Ban.For == 0 {
			continue
		}
		// Denials from before the end of the last ban have been paid for.
		if last, _ := e.Bans.Get(override.EntryID(batch.Rule, batch.ID)); batch.Last < last.Until {
			continue
		}
		ban := l.Terms().Ban
		if verdict, earned := e.denials.Reported(batch, ban.After); earned {
			e.ban(verdict, ban.For, now)
		}
	}
}
