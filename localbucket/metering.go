package localbucket

// Metering is how a rule's quotas are kept for the export and the thresholds.
type Metering struct {
	Levels   []int // in percent, rising
	ShowKeys bool
	// Unlimited counts the use of keys whose plan has no tiers. It is nil if the
	// rule has no calendar quota.
	Unlimited *Plan
}

// Counter returns the plan that counts p's requests for the export, if p is unlimited. It may be nil.
func (p *Plan) Counter() *Plan {
	if p == nil || len(p.Limits) > 0 || p.Metering == nil {
		return nil
	}
	return p.Metering.Unlimited
}

// Key returns the key of the turn's bucket.
func (t *Turn) Key() string { return t.b.key.String() }

// ReportNow has the key sync at once if the ledger has yet to hear of some of its spending.
func (t *Turn) ReportNow() {
	if t.b.owes() || t.hasNews() {
		t.activate().hurry()
	}
}
