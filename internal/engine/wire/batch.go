package wire

import (
	"strings"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/policy"
)

// These are more than a node ever sends.
const (
	maxAsks       = 256
	maxCharges    = 1 << 12
	maxResets     = 64
	maxLogEntries = 256
	maxJournals   = 1 << 10
	maxCapacity   = 1 << 20
	maxName       = 128
)

func (c *coder) batch(b *allocation.Batch) {
	within(c, &b.Node, 1, 1<<52-1)
	unsigned(c, &b.Seq, &b.Receipt, &b.Settled)
	signed(c, &b.Now)
	optional(c, &b.Heartbeat, (*coder).heartbeat)
	list(c, &b.Syncs, schedule.MaxBatch, (*coder).sync)
	list(c, &b.Slots, schedule.MaxBatch, (*coder).slotReport)
	list(c, &b.Journals, maxJournals, (*coder).journalSync)
}

func (c *coder) heartbeat(h *allocation.Heartbeat) {
	within(c, &h.Using, 0, int64(allocation.WholeFleet))
	c.text(&h.Address, maxName)
	c.flags(&h.Leave)
}

func (c *coder) sync(s *allocation.Sync) {
	c.fixed(s.Key[:])
	c.flags(&s.Moved, &s.Reset, &s.Passive, &s.Look)
	list(c, &s.Tiers, policy.MaxTiers, (*coder).tier)
	list(c, &s.Asks, maxAsks, (*coder).ask)
	c.lease(&s.Lease)
	signed(c, &s.Report, &s.Count)
	signed(c, &s.CountAt, &s.Revision, &s.ResetPeriod)
	list(c, &s.Charges, maxCharges, (*coder).charge)
	list(c, &s.Seen, policy.MaxTiers, (*coder).state)
	list(c, &s.Resets, maxResets, func(c *coder, r *allocation.Reset) { signed(c, &r.At, &r.Period) })
	optional(c, &s.Meter, (*coder).meter)
	c.require(len(s.Tiers) > 0, "a key has no tier")
	c.require(len(s.Seen) == 0 || len(s.Seen) == len(s.Tiers), "a view does not match its tiers")
}

func (c *coder) meter(m *allocation.Meter) {
	c.text(&m.Rule, maxName)
	c.fixed(m.ID[:])
	c.text(&m.Name, MaxSize)
	list(c, &m.Levels, 100, func(c *coder, level *int) { within(c, level, 1, 100) })
}

func (c *coder) tier(t *allocation.Tier) {
	within(c, &t.Kind, int64(allocation.TokenBucket), int64(allocation.LeakyBucket))
	within(c, &t.Count, 1, policy.MaxCount)
	within(c, &t.Capacity, 1, policy.MaxCount)
	within(c, &t.Period, 1, 1<<50)
	calendar, zone := t.Zone != nil, t.Zone.String()
	if c.flags(&t.Carries, &calendar); !calendar {
		return
	}
	c.text(&zone, maxName)
	within(c, &t.StartsOn, 0, 31)
	period := t.Period.Duration()
	c.require(t.Kind == allocation.FixedWindow && (period == policy.Day || period == policy.Week || period == policy.Month), "a time zone is not for a calendar window")
	if c.reading() && c.err == nil {
		var err error
		if t.Zone, err = c.decoder.zone(zone); err != nil {
			c.fail(err)
		}
	}
}

func (c *coder) ask(a *allocation.Ask) {
	within(c, &a.Cost, 1, maxNumber)
	c.flags(&a.Hold)
}

func (c *coder) lease(l *allocation.LeaseRequest) {
	if unsigned(c, &l.Life); l.Life > 0 {
		signed(c, &l.Spent, &l.Unanswered)
		unsigned(c, &l.Keep, &l.Pinned, &l.Want, &l.Demand, &l.Floor)
		signed(c, &l.Age)
		c.flags(&l.Paced)
	}
}

func (c *coder) charge(ch *allocation.Charge) {
	unsigned(c, &ch.Number)
	unsigned(c, &ch.Tier)
	signed(c, &ch.Tokens)
	signed(c, &ch.At)
	c.flags(&ch.Undo)
}

func (c *coder) state(s *allocation.State) {
	unsigned(c, &s.Used)
	signed(c, &s.Aux)
	signed(c, &s.At)
	optional(c, &s.Log, func(c *coder, log *allocation.Log) {
		list(c, log, maxLogEntries, func(c *coder, e *allocation.LogEntry) {
			signed(c, &e.At)
			unsigned(c, &e.Tokens)
		})
	})
}

func (c *coder) slotReport(r *allocation.SlotReport) {
	c.fixed(r.Key[:])
	unsigned(c, &r.Limit, &r.Keep, &r.Need, &r.Demand)
}

func (c *coder) journalSync(s *allocation.JournalSync) {
	c.text(&s.Name, maxName)
	c.require(!strings.ContainsAny(s.Name, "{}"), "a journal's name has braces")
	within(c, &s.Tag, 0, allocation.ControlTag)
	within(c, &s.Capacity, 1, maxCapacity)
	c.flags(&s.Evict, &s.Stream)
	unsigned(c, &s.Keep, &s.After.Epoch, &s.After.Seq)
	within(c, &s.Limit, 0, journal.PageSize)
	list(c, &s.Writes, journal.PageSize, (*coder).entry)
}

func (c *coder) entry(e *allocation.Entry) {
	c.fixed(e.ID[:])
	signed(c, &e.At, &e.Until)
	c.text(&e.Body, MaxSize)
}
