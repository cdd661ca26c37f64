package wire

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/policy"
)

func (c *coder) reply(r *allocation.Reply) {
	signed(c, &r.Now)
	within(c, &r.Membership.Nodes, 0, maxCapacity)
	within(c, &r.Membership.Parts, 0, int64(allocation.WholeFleet))
	list(c, &r.Results, schedule.MaxBatch, (*coder).result)
	list(c, &r.Grants, schedule.MaxBatch, (*coder).slotGrant)
	list(c, &r.Pages, maxJournals, (*coder).page)
}

func (c *coder) result(r *allocation.Result) {
	c.flags(&r.Stale, &r.Full, &r.Paced)
	signed(c, &r.Now, &r.Revision, &r.Lowered, &r.Repaired, &r.Life)
	signed(c, &r.Spare, &r.Others, &r.Lease, &r.Escrow)
	list(c, &r.States, policy.MaxTiers, (*coder).state)
	list(c, &r.Granted, maxAsks, func(c *coder, granted *bool) { c.flags(granted) })
}

func (c *coder) slotGrant(g *allocation.SlotGrant) {
	unsigned(c, &g.Allowed, &g.Others)
	c.flags(&g.Leased, &g.Scarce)
}

func (c *coder) page(p *allocation.Page) {
	c.flags(&p.More, &p.Failed)
	unsigned(c, &p.Next.Epoch, &p.Next.Seq)
	unsigned(c, &p.Refused)
	list(c, &p.Entries, journal.PageSize, (*coder).entry)
}

// Answers reports whether a reply has a part of the right shape for each part of a batch.
func Answers(r *allocation.Reply, b *allocation.Batch) bool {
	return len(r.Grants) == len(b.Slots) && len(r.Pages) == len(b.Journals) &&
		slices.EqualFunc(r.Results, b.Syncs, func(r allocation.Result, s allocation.Sync) bool {
			return r.Stale || (len(r.Granted) == len(s.Asks) && slices.EqualFunc(r.States, s.Tiers, fits))
		})
}

func fits(s allocation.State, t allocation.Tier) bool {
	if t.Kind != allocation.SlidingLog {
		return s.Aux >= 0 || t.Kind == allocation.FixedWindow
	}
	for i := 0; s.Log != nil && i < len(*s.Log); i++ {
		s.Used -= (*s.Log)[i].Tokens
	}
	return s.Used == 0
}
