// Package allowance is what a node may spend of a key without telling the ledger
// first: a private token bucket that holds the node's fraction of the rule's
// tolerance. The fractions never sum past 1, so all that the nodes admit from their
// allowances stays within the tolerance.
package allowance

import (
	"math"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket/internal/lease"
)

type (
	micros = allocation.Micros
	tokens = allocation.Tokens
)

// Terms are the size of an allowance, and its refill in tokens a microsecond.
type Terms struct {
	Size, Rate float64
	// Since is when the node's fraction last grew, and Until when it expires.
	Since, Until micros
}

// ForFleet returns the terms of all nodes' allowances together.
func ForFleet(tiers []allocation.Tier, tolerance float64) Terms {
	terms := Terms{Size: math.Inf(1), Rate: math.Inf(1)}
	for i := range tiers {
		t, part := &tiers[i], tolerance
		switch {
		case t.Kind == allocation.LeakyBucket: // only the ledger knows a request's place in the queue
			return Terms{}
		case !t.IsBucket(): // one window could get both the size and a period's refill
			part /= 2
		}
		sustained := float64(t.Count) / float64(t.Period)
		if t.Zone != nil {
			sustained *= 0.95 // a day can last 25 hours, and a month 31 days
		}
		terms.Size = min(terms.Size, part*float64(t.Capacity))
		terms.Rate = min(terms.Rate, part*sustained*(1-lease.DriftMargin))
	}
	return terms
}

// Part returns the terms of a node that has had a fraction since one instant, and
// has it until another.
func (t *Terms) Part(fraction allocation.Fraction, since, until micros) Terms {
	return Terms{t.Size * float64(fraction), t.Rate * float64(fraction), since, until}
}

// An Allowance is the bucket, and what has been spent from it. The zero value is empty.
type Allowance struct {
	level float64
	owed  tokens // neither reported nor made up for by refill
}

// Refill brings the allowance from one instant to another. It starts empty when the
// fraction grows, because the fraction's last owner may just have spent it.
func (a *Allowance) Refill(t Terms, from, now micros) {
	if from < t.Since {
		a.level, from = 0, t.Since
	}
	if a.level += float64(float64(max(now-from, 0)) * t.Rate); a.level > t.Size {
		a.level = t.Size
	}
}

// Left returns what may be spent now.
func (a *Allowance) Left(t Terms, now micros) allocation.Tokens {
	if now >= t.Until {
		return 0
	}
	return tokens(a.level)
}

// Spend takes tokens that Left had.
func (a *Allowance) Spend(cost tokens) {
	a.level -= float64(cost)
	a.owed += cost
}

// Owe notes spending for the next report, and takes nothing from the allowance.
func (a *Allowance) Owe(cost tokens) { a.owed += cost }

// Owed returns what the ledger has yet to hear of.
func (a *Allowance) Owed() allocation.Tokens { return a.owed }

// UntilReport returns how much more can be spent before a report is due, which is
// when half the allowance is owed.
func (a *Allowance) UntilReport(t Terms) allocation.Tokens {
	return tokens(math.Ceil(t.Size/2)) - a.owed
}

// Forgive writes off spending once both the allowance and the rule's own tiers have
// refilled it, so the ledger never hears of a light client. unrefilled is what
// those tiers still lack.
func (a *Allowance) Forgive(t Terms, unrefilled tokens) {
	a.owed = min(a.owed, max(tokens(math.Ceil(t.Size-a.level)), unrefilled))
}

// Drop empties the allowance. What is owed stays owed.
func (a *Allowance) Drop() { a.level = 0 }

// AsNew reports whether the allowance has as much as one that started empty at an instant.
func (a *Allowance) AsNew(t Terms, start, now micros) bool {
	var fresh Allowance
	fresh.Refill(t, start, now)
	return a.level >= fresh.level*(1-1e-9)
}

// A Report is spending that is on its way to the ledger.
type Report struct {
	Tokens  tokens
	at      micros
	missing float64 // from the allowance at that instant
}

// Report hands over what is owed.
func (a *Allowance) Report(t Terms, now micros) Report {
	r := Report{Tokens: a.owed, at: now, missing: t.Size - a.level}
	a.owed = 0
	return r
}

// Restore gives back what the ledger could cover of a report, since those tokens now
// count against the limit proper. spare is what the ledger had left after it. What
// has been refilled since the report is not given twice.
func (a *Allowance) Restore(t Terms, r Report, spare tokens, now micros) {
	if r.Tokens == 0 || r.at < t.Since {
		return
	}
	covered := min(float64(r.Tokens+min(spare, 0)), r.missing)
	if refilled := float64(float64(now-r.at) * t.Rate); covered > refilled {
		a.level = min(a.level+covered-refilled, t.Size)
	}
}
