package node

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

// A Period selects one of each key's calendar periods. Keys with different billing days
// are in different periods at the same moment.
type Period uint8

// The periods that the ledger keeps.
const (
	CurrentPeriod Period = iota
	PreviousPeriod
)

// A UsageRow is what one key has used of one calendar quota in one period.
type UsageRow struct {
	// Key is empty unless the rule has ShowKeys. ID is what [Rule.KeyID] returns for it.
	Key, ID string
	// The period includes its start and not its end. Both are in UTC.
	PeriodStart, PeriodEnd time.Time
	// Used is the cost that was served. Limit is the key's last in the period, or zero if it was Unlimited.
	Used, Limit int64
	Unlimited   bool
}

// exportStride is how many keys an export handles while it holds the driver.
const exportStride = 1024

// KeyID returns the ID that stands for a key in an export, a threshold and weir top.
func (r *Rule) KeyID(key string) string { return engine.KeyID(r.canonical(key)).String() }

// ListUsage yields every key's use of the rule's calendar quotas, under all of its plans, in
// no order. It has what the nodes have reported, which can be 10 s behind. It reads a page
// at a time, so the caller may be slow.
//
// An error ends the list, which is then incomplete. A fleet without Redis cannot be listed,
// and the error is [errors.ErrUnsupported]. A node that is alone can.
func (r *Rule) ListUsage(ctx context.Context, period Period) iter.Seq2[UsageRow, error] {
	return func(yield func(UsageRow, error) bool) {
		n := r.state.node
		spec, _ := n.Policy().Rule(r.state.name)
		listing := allocation.Listing{Rule: r.state.name, At: n.engine.LedgerTime(n.now()), Previous: period == PreviousPeriod}
		err := n.listUse(ctx, listing, func(use allocation.PeriodUse) bool { return yield(newUsageRow(&use, spec.ShowKeys), nil) })
		if err != nil {
			yield(UsageRow{}, err)
		}
	}
}

func newUsageRow(use *allocation.PeriodUse, showKey bool) UsageRow {
	row := UsageRow{
		ID: override.ID(use.ID).String(), Used: int64(use.Used), Unlimited: use.Limit == policy.MaxCount,
		PeriodStart: time.UnixMicro(int64(use.Start)).UTC(), PeriodEnd: time.UnixMicro(int64(use.End)).UTC(),
	}
	if showKey {
		row.Key = use.Name
	}
	if !row.Unlimited {
		row.Limit = int64(use.Limit)
	}
	return row
}

func (n *Node) listUse(ctx context.Context, listing allocation.Listing, yield func(allocation.PeriodUse) bool) error {
	switch {
	case n.alone():
		return n.listOwnUse(ctx, listing, yield)
	case n.syncer == nil:
		return fmt.Errorf("%w: a fleet without Redis cannot list its use, which is spread over the nodes", errors.ErrUnsupported)
	}
	for use, err := range n.syncer.ListUse(ctx, listing) {
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			return fmt.Errorf("%w: %w", ErrUnavailable, err)
		case !yield(use):
			return nil
		}
	}
	return nil
}

// listOwnUse lists the ledger of a node that is alone, once that has heard of all spending.
func (n *Node) listOwnUse(ctx context.Context, listing allocation.Listing, yield func(allocation.PeriodUse) bool) error {
	for buckets := range slices.Chunk(n.engine.Buckets(), exportStride) {
		n.drive(func(d *engine.Driver) { d.ReportAll(buckets, n.now()) })
		for syncing := true; syncing; {
			n.step()
			n.drive(func(d *engine.Driver) { syncing = d.Syncing() && !d.Closed() && ctx.Err() == nil })
		}
	}
	var (
		all   []allocation.KeyID
		rows  []allocation.PeriodUse
		lacks bool
	)
	n.drive(func(d *engine.Driver) { all, lacks = d.OwnLedger().Keys(), d.OwnLedger().Lacks(listing) })
	for keys := range slices.Chunk(all, exportStride) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		n.drive(func(d *engine.Driver) {
			rows = rows[:0]
			for _, key := range keys {
				rows = d.OwnLedger().AppendUse(rows, key, listing)
			}
		})
		if slices.ContainsFunc(rows, func(row allocation.PeriodUse) bool { return !yield(row) }) {
			return nil
		}
	}
	if lacks {
		return errors.New("the list is incomplete: the node has had more keys than MaxKeys, and has forgotten the use of some")
	}
	return nil
}
