package allocation

import (
	"math"
	"slices"
)

const (
	// foreignTierLife is how long an idle tier stays in a record after the last
	// sync that named it.
	foreignTierLife = 60 * Second
	maxAccounts     = 16
	maxRecordLife   = 20 * 366 * 24 * 3600 * Second
)

// A record is the fleet's one account of a rule and key.
type record struct {
	at       Micros // when it was written
	revision Micros
	lowered  Micros // the revision of the last refund or reset
	repaired Micros
	accounts []account
	holders  []holder
	tallies  []tally
}

// An account is a tier and its state. A record keeps the tiers of every plan
// that has used it lately and charges them all, so that nodes with different
// policies count each other's spending.
type account struct {
	Tier
	State
	until Micros // when it will have nothing left to remember

	// These are not stored.
	named   bool   // by the sync in hand
	resetAt Micros // when it was last reset, if that is remembered
	// These are for its tally: what the sync has charged for expired leases, and to the window before.
	forfeited, late Tokens
}

// A transaction is one sync of one record.
type transaction struct {
	record
	sync     *Sync
	node     NodeID
	now      Micros
	changed  bool
	repeated bool // the ledger has had the batch's counts

	crossings []Crossing // of all transactions, until they are taken
}

// copyFrom starts on a private copy, since a sync that only denies writes nothing.
func (tx *transaction) copyFrom(r *record) {
	accounts, holders, tallies := tx.accounts[:0], tx.holders[:0], tx.tallies[:0]
	accounts, holders, tallies = append(accounts, r.accounts...), append(holders, r.holders...), append(tallies, r.tallies...)
	tx.record = *r
	tx.accounts, tx.holders, tx.tallies = accounts, holders, tallies
	for i := range tx.accounts {
		a := &tx.accounts[i]
		a.State, a.named, a.resetAt, a.Carries = a.Clone(), false, 0, false
		a.forfeited, a.late = 0, 0
	}
}

// apply runs the sync and returns its result.
func (tx *transaction) apply(seq int64) Result {
	if h := tx.holderOf(tx.node); h != nil && h.seq >= seq {
		return Result{Now: tx.now, Stale: true}
	}
	alone := !tx.sync.Passive && !tx.sync.Moved && tx.untouchedSinceSeen()
	current := tx.sync.Revision >= tx.lowered
	tx.rewind()
	tx.catchUp()
	tx.recallResets()

	own := tx.enrol(seq)
	tx.chargeReport(own)
	tx.chargeEstimates()
	if current {
		tx.trustView(alone)
	}
	if tx.sync.Reset {
		tx.reset(Reset{tx.now, tx.sync.ResetPeriod})
		tx.lowered = tx.nextRevision()
		if own != nil {
			own = tx.holderOf(tx.node)
		}
	}
	result := tx.grant(own)

	if tx.changed = tx.changed && !tx.sync.Look; tx.changed {
		tx.at, tx.revision = tx.now, tx.nextRevision()
		tx.updateTallies()
	}
	result.Now, result.Revision, result.Lowered, result.Repaired = tx.now, tx.revision, tx.lowered, tx.repaired
	result.States = make([]State, len(tx.sync.Tiers))
	for i := range tx.sync.Tiers {
		a := tx.accountOf(tx.sync.Tiers[i].ID())
		result.States[i] = a.Clone()
		tx.sync.Tiers[i].Inherit(&result.States[i], a.Count)
	}
	return result
}

func (tx *transaction) nextRevision() Micros { return max(tx.revision+1, tx.now) }

func (tx *transaction) accountOf(id TierID) *account {
	for i := range tx.accounts {
		if tx.accounts[i].ID() == id {
			return &tx.accounts[i]
		}
	}
	return nil
}

// rewind moves the record's instants back by as much as the clock has stepped
// back, so that no time has passed.
func (tx *transaction) rewind() {
	step := tx.at - tx.now
	if step <= 0 {
		return
	}
	tx.changed = true
	for i := range tx.holders {
		tx.holders[i].end -= step
	}
	for i := range tx.accounts {
		if a := &tx.accounts[i]; a.Kind == SlidingLog {
			a.At -= step
			for j := range a.entries() {
				(*a.Log)[j].At -= step
			}
		}
	}
}

// catchUp brings the record to now and to the tiers of the sync.
func (tx *transaction) catchUp() {
	for i := range tx.sync.Tiers {
		if a := tx.accountOf(tx.sync.Tiers[i].ID()); a != nil {
			t := &tx.sync.Tiers[i]
			a.named, a.Zone, a.StartsOn, a.Carries = true, t.Zone, t.StartsOn, t.Carries
		}
	}
	tx.accounts = slices.DeleteFunc(tx.accounts, func(a account) bool { return a.abandoned(tx.now) })
	for i := range tx.accounts {
		tx.advanceAndExpire(&tx.accounts[i])
	}
	tx.dropExpired()
	known := len(tx.accounts)
	for i := range tx.sync.Tiers {
		tx.adopt(&tx.sync.Tiers[i], known)
	}
	for len(tx.accounts) > maxAccounts {
		i := slices.IndexFunc(tx.accounts, func(a account) bool { return !a.named })
		tx.accounts = slices.Delete(tx.accounts, i, i+1)
	}
}

// abandoned reports whether a tier of some other plan can go. A fixed window
// goes at its end, since only a sync that names it knows its calendar.
func (a *account) abandoned(now Micros) bool {
	switch {
	case a.named:
		return false
	case a.Kind == FixedWindow:
		return now >= a.At || now < Micros(a.Aux)
	default:
		return now >= a.until+foreignTierLife
	}
}

// adopt makes the record follow t. The first known accounts were there before this sync.
func (tx *transaction) adopt(t *Tier, known int) {
	a := tx.accountOf(t.ID())
	if a == nil {
		fresh := account{Tier: *t, named: true}
		fresh.Advance(&fresh.State, tx.now)
		fresh.Charge(&fresh.State, tx.inheritance(t, known), tx.now, tx.now)
		tx.accounts = append(tx.accounts, fresh)
		tx.changed = tx.changed || known > 0
		return
	}
	if tx.sync.Passive {
		return
	}
	count := t.Count
	// Use that a larger limit allowed is paid back at that limit's rate. In approximate mode
	// a key is admitted again while it still has a little debt, which ends that.
	paid := t.Capacity
	if tx.sync.Report > 0 {
		paid *= 2
	}
	if (a.IsBucket() || t.Carries) && a.Used > paid {
		count = max(count, a.Count)
	}
	if a.Count != count || a.Capacity != t.Capacity {
		a.Count, a.Capacity, tx.changed = count, t.Capacity, true
	}
}

// inheritance returns the use with which a new tier starts: that of any tier
// with a period no longer than its own, or for a bucket, of any that it replaces.
func (tx *transaction) inheritance(t *Tier, known int) Tokens {
	var used Tokens
	for i := range tx.accounts[:known] {
		if a := &tx.accounts[i]; a.Period <= t.Period || (t.IsBucket() && !a.named) {
			used = max(used, a.Capacity-a.Available(&a.State, tx.now))
		}
	}
	return min(used, t.Capacity)
}

// charge applies tokens to one tier, or to all if id is zero. What is dated before a
// tier's reset does not touch it.
func (tx *transaction) charge(id TierID, tokens Tokens, at Micros) {
	for i := range tx.accounts {
		if a := &tx.accounts[i]; (id == 0 || a.ID() == id) && at >= min(a.resetAt, tx.now) {
			a.take(tokens, min(at, tx.now), tx.now)
			if a.named && a.Zone != nil && at < Micros(a.Aux) && at >= a.previousStart(tx.now) {
				a.late += tokens
			}
		}
	}
	if tokens < 0 {
		tx.lowered = tx.nextRevision()
	}
	tx.changed = true
}

// chargeEstimates charges a report to the rates, and a count to the quotas. A plan without a
// quota counts nothing, so its reports go to those of other plans too.
func (tx *transaction) chargeEstimates() {
	s := tx.sync
	counted := slices.ContainsFunc(s.Tiers, func(t Tier) bool { return t.IsQuota() })
	for i := range tx.accounts {
		switch a := &tx.accounts[i]; {
		case !counted || !a.IsQuota():
			if s.Report != 0 {
				tx.charge(a.ID(), s.Report, tx.now)
			}
		case s.Count != 0 && !tx.repeated:
			tx.charge(a.ID(), s.Count, s.CountAt)
		}
	}
}

// take charges the account. Another plan's bucket is not run into debt.
func (a *account) take(tokens Tokens, at, now Micros) {
	if !a.named && a.IsBucket() {
		tokens = min(tokens, max(a.Capacity-a.Used, 0))
	}
	a.Charge(&a.State, tokens, at, now)
}

// undo gives back a cost that was not spent, to the tiers of at least some period. A bucket
// that has been full since the charge has made up for some of it already, so it is only
// refilled for as long as the cost takes to refill, less the time since.
func (tx *transaction) undo(cost Tokens, at, period Micros) {
	at = min(at, tx.now)
	for i := range tx.accounts {
		switch a := &tx.accounts[i]; {
		case a.Period < period:
		case !a.IsBucket():
			tx.charge(a.ID(), -cost, at)
		case a.named && at >= min(a.resetAt, tx.now):
			span, _ := mulDiv(int64(cost), int64(a.Period), 0, int64(a.Count))
			a.At -= max(Micros(span)-(tx.now-at), 0)
			a.Advance(&a.State, tx.now)
		}
	}
}

// expiry returns when the record, about to be written, can be deleted.
func (tx *transaction) expiry() Micros {
	var held Tokens
	settled, expiry := tx.now, tx.now
	for _, h := range tx.holders {
		expiry = max(expiry, h.end+holderLife)
		if h.held > 0 {
			held, settled = held+h.held, max(settled, h.end+leaseGrace)
		}
	}
	for _, t := range tx.tallies {
		expiry = max(expiry, t.keep+holderLife)
	}
	for i := range tx.accounts {
		a := &tx.accounts[i]
		if a.named {
			a.until = a.idleAt(held, settled)
		}
		expiry = max(expiry, a.until)
	}
	return min(expiry+Second, tx.now+maxRecordLife)
}

// idleAt returns when the account will be as good as new, if held tokens are
// charged at settled.
func (a *account) idleAt(held Tokens, settled Micros) Micros {
	switch a.Kind {
	case FixedWindow:
		return a.At + a.carryTime()
	case SlidingWindow:
		return a.At + a.Period + a.carryTime()
	case SlidingLog:
		return max(settled, a.At) + a.Period
	default:
		// A bucket's record outlasts its refill by one more, so that a missing
		// record vouches for spending that is reported late: see trustView.
		refill := math.Ceil(float64(a.Used+held+a.Capacity) * float64(a.Period) / float64(a.Count))
		return settled + Micros(min(refill, float64(maxRecordLife)))
	}
}

// carryTime returns for how long the windows to come will be paying for this one.
func (a *account) carryTime() Micros {
	if !a.Carries {
		return 0
	}
	return Micros(min(float64(a.Used/a.Count)*float64(a.Period), float64(maxRecordLife)))
}
