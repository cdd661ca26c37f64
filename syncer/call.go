package syncer

import (
	"iter"
	"slices"

	"github.com/weir/weir/allocation"
)

// A partKind names one of a batch's lists, in the order in which the script serves them.
type partKind uint8

const (
	syncPart partKind = iota
	slotPart
	journalPart
	heartbeatPart
)

// A part is one element of a batch.
type part struct {
	kind  partKind
	index int
	tag   int
}

// A call is the parts of a batch that one run of the script serves, in order of kind.
type call struct {
	parts []part
	tag   int // of all its parts, or else 0; the node's receipts are kept there
	// meters is set as the call is sent.
	meters meterKeys

	alone      bool // it has one part, and so may touch only that part's keys
	withSource bool // the server did not know the script
	redated    bool // the request's calendars did not cover the server's date
}

// wholeBatch returns one call for all of a batch.
func wholeBatch(b *allocation.Batch) call {
	parts := make([]part, 0, len(b.Syncs)+len(b.Slots)+len(b.Journals)+1)
	for i := range b.Syncs {
		parts = append(parts, part{syncPart, i, b.Syncs[i].Key.Tag()})
	}
	for i := range b.Slots {
		parts = append(parts, part{slotPart, i, b.Slots[i].Key.Tag()})
	}
	for i := range b.Journals {
		parts = append(parts, part{journalPart, i, b.Journals[i].Tag})
	}
	if b.Heartbeat != nil {
		parts = append(parts, part{kind: heartbeatPart})
	}
	return call{parts: parts}
}

// indexes yields the places in the batch of the call's parts of one kind.
func (c *call) indexes(kind partKind) iter.Seq[int] {
	return func(yield func(int) bool) {
		for _, p := range c.parts {
			if p.kind == kind && !yield(p.index) {
				return
			}
		}
	}
}

func (c *call) count(kind partKind) (n int) {
	for range c.indexes(kind) {
		n++
	}
	return n
}

// receipt returns the batch's, if the call has a count and room for one more key.
func (c *call) receipt(b *allocation.Batch) int64 {
	for i := range c.indexes(syncPart) {
		if b.Syncs[i].Count != 0 && !c.alone {
			return b.Receipt
		}
	}
	return 0
}

// tagByTag splits a call into one for each tag.
func (c call) tagByTag() (calls []call) {
	slices.SortStableFunc(c.parts, func(a, b part) int { return a.tag - b.tag })
	for parts := c.parts; len(parts) > 0; {
		n := 1
		for n < len(parts) && parts[n].tag == parts[0].tag {
			n++
		}
		calls, parts = append(calls, call{parts: parts[:n], tag: parts[0].tag}), parts[n:]
	}
	return calls
}

// partByPart splits a call whose slot is migrating, since a single key is always
// on one server or the other. The parts then go without their receipt and meter keys. It returns nil
// for a call that is split already.
func (c call) partByPart() (calls []call) {
	for i := 0; i < len(c.parts) && !c.alone; i++ {
		calls = append(calls, call{parts: c.parts[i : i+1], alone: true})
	}
	return calls
}
