package outbox

import (
	"slices"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/policy"
)

type charge = allocation.Charge

func wantSent(t *testing.T, o *Outbox, seq int64, wantFresh allocation.Tokens, want ...charge) {
	t.Helper()
	if got, fresh := o.Send(seq); !slices.Equal(got, want) || fresh != wantFresh {
		t.Errorf("batch %d has %+v, with %d fresh tokens; want %+v, with %d", seq, got, fresh, want, wantFresh)
	}
}

func TestChargeKeepsItsNumberUntilItIsAcknowledged(t *testing.T) {
	var o Outbox
	o.Add(charge{Tokens: 3})
	wantSent(t, &o, 7, 3, charge{Number: 7, Tokens: 3})
	o.Lost()
	o.Add(charge{Tokens: 4})
	wantSent(t, &o, 8, 4, charge{Number: 7, Tokens: 3}, charge{Number: 8, Tokens: 4})
	o.Add(charge{Tokens: 5})
	o.Acknowledged()
	wantSent(t, &o, 9, 5, charge{Number: 9, Tokens: 5})
	if o.Acknowledged(); !o.Empty() {
		t.Error("something is left after all was acknowledged")
	}
}

func TestUndoIsSentOnlyOnce(t *testing.T) {
	var o Outbox
	o.Add(charge{Tokens: -1, Undo: true})
	o.Add(charge{Tokens: -2})
	o.Send(1)
	o.Add(charge{Tokens: -3, Undo: true})
	o.Lost()
	wantSent(t, &o, 2, 0, charge{Number: 1, Tokens: -2}, charge{Number: 2, Tokens: -3, Undo: true})
}

func TestOnlyLikeChargesAreJoined(t *testing.T) {
	var (
		o    Outbox
		want []charge
	)
	for _, c := range []charge{{Tokens: 1}, {Tokens: 1, At: 5}, {Tokens: 1, Tier: 9}, {Tokens: -1}, {Tokens: -1, Undo: true}} {
		o.Add(c)
		o.Add(c)
		c.Number, c.Tokens = 1, 2*c.Tokens
		want = append(want, c)
	}
	wantSent(t, &o, 1, 6, want...)
}

func TestFullOutboxDatesCostsLateAndRefundsEarly(t *testing.T) {
	var o Outbox
	for at := range allocation.Micros(1000) {
		o.Add(charge{Tokens: 2, At: at})
		o.Add(charge{Tokens: -1, At: at})
	}
	const kept = maxCharges/2 - 1 // of each sign, as they were added
	got, fresh := o.Send(1)
	want := []charge{{Number: 1, Tokens: 2 * (1000 - kept), At: 999}, {Number: 1, Tokens: kept - 1000, At: kept}}
	if len(got) != maxCharges || fresh != 2000 || !slices.Equal(got[2*kept:], want) {
		t.Errorf("%d charges of %d tokens, ending in %+v; want %+v", len(got), fresh, got[len(got)-2:], want)
	}
}

func TestOutboxIsBoundedWhenNoSyncIsAnswered(t *testing.T) {
	var (
		o    Outbox
		sent []charge
	)
	for seq := range int64(1000) {
		o.Add(charge{Tokens: 1})
		sent, _ = o.Send(seq + 1)
		o.Lost()
	}
	if len(sent) != 2*maxCharges || sent[len(sent)-1].Number != 1000 {
		t.Errorf("%d charges are kept, the last of batch %d", len(sent), sent[len(sent)-1].Number)
	}
}

func TestJoinedChargesDoNotOverflow(t *testing.T) {
	var o Outbox
	for range 20_000 {
		o.Add(charge{Tokens: policy.MaxCount})
		o.Add(charge{Tokens: -policy.MaxCount})
	}
	wantSent(t, &o, 1, 2*policy.MaxCount, charge{Number: 1, Tokens: 2 * policy.MaxCount}, charge{Number: 1, Tokens: -policy.MaxCount})
}
