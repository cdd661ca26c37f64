package allocation

import "slices"

// A Meter has the ledger keep what a business needs of a key's quotas: their use for an
// export, and the thresholds that they reach.
type Meter struct {
	Rule string
	// ID stands for the key in both. Name is the key itself, or empty if that is a secret.
	ID   [16]byte
	Name string
	// Levels are the thresholds in percent, rising, from 1 to 100.
	Levels []int
}

// Meters reports whether a Meter with the given levels has anything to do for a tier.
func (t *Tier) Meters(levels []int) bool { return t.Zone != nil || (len(levels) > 0 && t.IsQuota()) }

// A PeriodUse is one key's use of one quota, from Start until End.
type PeriodUse struct {
	ID          [16]byte
	Name        string
	Tier        TierID
	Start, End  Micros
	Used, Limit Tokens
}

// A Crossing says that a key's use has reached Level percent of a quota.
type Crossing struct {
	PeriodUse
	Rule  string
	Level int
}

// A Listing selects the periods of a rule's calendar quotas: those that hold the instant
// At, or else those just before.
type Listing struct {
	Rule     string
	At       Micros
	Previous bool
}

// Selects reports whether the listing has a period, given its end and that of the next.
func (l Listing) Selects(end, nextEnd Micros) bool {
	return l.At < nextEnd && l.Previous == (l.At >= end)
}

// A tally is what a record keeps of one period of a quota. It outlasts the account's
// window, until the next period ends. This file is the twin of syncer/lua/tally.lua.
type tally struct {
	tier          TierID
	end, keep     Micros // end is in whole seconds
	served, limit Tokens
	forfeited     Tokens // the part of the account's use that is leases for which no node has answered
	level         int    // the highest that was raised

	// Redis has these in the rule's index.
	start Micros
	meter *Meter
}

// period returns the bounds of the period in which an account is. A quota that has no
// periods of its own gets those of a fixed window.
func (a *account) period(now Micros) (start, end Micros) {
	if a.Kind == FixedWindow {
		return Micros(a.Aux), a.At
	}
	return a.Window(now)
}

// nextEnd returns when the calendar's period after the account's ends.
func (a *account) nextEnd(now Micros) Micros {
	_, end := a.Window(now)
	if end <= a.At {
		_, end = a.Window(end)
	}
	return max(end, a.At)
}

// tallyOf returns an account's tally of the period with an end. If there is none, it makes
// one that is kept until keep, unless that is zero.
func (tx *transaction) tallyOf(a *account, end, keep Micros) *tally {
	end -= end % Second
	for i := range tx.tallies {
		if t := &tx.tallies[i]; t.tier == a.ID() && t.end == end {
			return t
		}
	}
	if keep == 0 {
		return nil
	}
	tx.tallies = append(tx.tallies, tally{tier: a.ID(), end: end, keep: keep, limit: a.Capacity})
	return &tx.tallies[len(tx.tallies)-1]
}

// updateTallies follows the accounts of a record that is about to be written.
func (tx *transaction) updateTallies() {
	tx.tallies = slices.DeleteFunc(tx.tallies, func(t tally) bool { return tx.now >= t.keep })
	m := tx.sync.Meter
	for i := range tx.accounts {
		a := &tx.accounts[i]
		if !a.IsQuota() {
			continue
		}
		metered := m != nil && a.named && a.Meters(m.Levels)
		if metered && a.Zone != nil && a.late != 0 {
			tx.tallyLate(a)
		}
		tx.tallyCurrent(a, metered)
	}
}

// tallyLate adds what was spent in the period before, and reported after its end.
func (tx *transaction) tallyLate(a *account) {
	t := tx.tallyOf(a, Micros(a.Aux), a.At)
	t.served = bounded(t.served + a.late)
	if t.meter == nil {
		t.start, t.meter = a.previousStart(tx.now), tx.sync.Meter
	}
}

func (a *account) previousStart(now Micros) Micros {
	start, _ := a.Window(now)
	start, _ = a.Window(start - 1)
	return start
}

func (tx *transaction) tallyCurrent(a *account, metered bool) {
	if !metered && (a.Kind != FixedWindow || len(tx.tallies) == 0) {
		return
	}
	start, end := a.period(tx.now)
	t := tx.tallyOf(a, end, 0)
	switch {
	case t != nil:
	case !metered || a.Used == 0:
		return
	case a.Zone != nil:
		t = tx.tallyOf(a, end, a.nextEnd(tx.now))
	default:
		t = tx.tallyOf(a, end, end)
	}
	t.forfeited = min(bounded(t.forfeited+a.forfeited), a.Used)
	if t.served, t.limit = a.Used-t.forfeited, a.Capacity; !metered {
		return
	}
	m := tx.sync.Meter
	if a.Zone != nil && (t.meter == nil || (t.meter.Name == "") != (m.Name == "")) {
		t.start, t.meter = start, m
	}
	used := a.Capacity - a.Available(&a.State, tx.now)
	for _, level := range m.Levels {
		if level > t.level && float64(used)*100 >= float64(level)*float64(a.Capacity) {
			t.level = level
			tx.crossings = append(tx.crossings, Crossing{PeriodUse{m.ID, m.Name, a.ID(), start, end, used, a.Capacity}, m.Rule, level})
		}
	}
}

// TakeCrossings returns the thresholds that were reached since the last call.
func (l *Ledger) TakeCrossings() []Crossing {
	crossings := l.tx.crossings
	l.tx.crossings = nil
	return crossings
}

// AppendUse appends a key's rows of a listing.
func (l *Ledger) AppendUse(rows []PeriodUse, key KeyID, listing Listing) []PeriodUse {
	slot := l.records[key]
	if slot == nil {
		return rows
	}
	for _, t := range slot.tallies {
		if m := t.meter; m != nil && m.Rule == listing.Rule && listing.Selects(t.end, t.keep) {
			rows = append(rows, PeriodUse{m.ID, m.Name, t.tier, t.start, t.end, t.served, t.limit})
		}
	}
	return rows
}

// Lacks reports whether rows of a listing may have been displaced from a full ledger.
func (l *Ledger) Lacks(listing Listing) bool {
	lost := l.displaced[listing.Rule]
	return listing.At < lost.end || (listing.Previous && listing.At < lost.keep)
}

// displace notes that a record is making way for another.
func (l *Ledger) displace(r *record) {
	for _, t := range r.tallies {
		if t.meter == nil {
			continue
		}
		if l.displaced == nil {
			l.displaced = make(map[string]tally)
		}
		lost := l.displaced[t.meter.Rule]
		l.displaced[t.meter.Rule] = tally{end: max(lost.end, t.end), keep: max(lost.keep, t.keep)}
	}
}
