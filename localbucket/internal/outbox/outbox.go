// Package outbox keeps one key's charges until the ledger has acknowledged them.
package outbox

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

// maxCharges bounds what a key keeps for a ledger that does not answer. Past it, charges
// are joined. Those that have been sent cannot be, so at twice as many the oldest is dropped.
const maxCharges = 256

// An Outbox is a list of charges. Those that have been sent come first, and have numbers.
type Outbox struct{ charges []allocation.Charge }

// Empty reports whether the ledger has acknowledged everything.
func (o *Outbox) Empty() bool { return len(o.charges) == 0 }

// Add has a charge go with the next sync. Past the bound it joins one that is not
// yet sent, at the instant that is safe for both: early for a refund, late for a cost.
func (o *Outbox) Add(c allocation.Charge) {
	for i := len(o.charges) - 1; i >= 0 && o.charges[i].Number == 0; i-- {
		old := &o.charges[i]
		alike := old.Tier == c.Tier && old.Undo == c.Undo && (old.Tokens < 0) == (c.Tokens < 0)
		if !alike || (old.At != c.At && len(o.charges) < maxCharges) {
			continue
		}
		if old.Tokens += c.Tokens; c.Tokens < 0 {
			old.Tokens, old.At = max(old.Tokens, -policy.MaxCount), min(old.At, c.At)
			joined := *old // it goes last, behind the cost that it may undo
			o.charges = append(slices.Delete(o.charges, i, i+1), joined)
		} else {
			old.Tokens, old.At = min(old.Tokens, 2*policy.MaxCount), max(old.At, c.At)
		}
		return
	}
	if len(o.charges) >= 2*maxCharges {
		o.charges = slices.Delete(o.charges, 0, 1)
	}
	o.charges = append(o.charges, c)
}

// Send returns all the charges for a batch, and the cost of those that go for the
// first time. These get the batch's number, by which the ledger knows a repeat.
func (o *Outbox) Send(seq int64) (charges []allocation.Charge, fresh allocation.Tokens) {
	for i := range o.charges {
		if c := &o.charges[i]; c.Number == 0 {
			c.Number, fresh = seq, fresh+max(c.Tokens, 0)
		}
	}
	return slices.Clone(o.charges), fresh
}

// Acknowledged drops the charges that have been sent.
func (o *Outbox) Acknowledged() {
	o.charges = slices.DeleteFunc(o.charges, func(c allocation.Charge) bool { return c.Number != 0 })
}

// Lost says that the last sync got no answer. Its charges go again, except an
// Undo: the ledger may by then have forgotten it, and twice would break the bound.
func (o *Outbox) Lost() {
	o.charges = slices.DeleteFunc(o.charges, func(c allocation.Charge) bool { return c.Number != 0 && c.Undo })
}
