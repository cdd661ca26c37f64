package allocation

// A record remembers a reset for as long as the tiers that it emptied could still hear of
// earlier spending. It does so in a holder whose node is firstResetNode less the reset's
// period, and whose spent is its instant. Releases that do not know of it see an idle node.
const firstResetNode NodeID = -2

func (tx *transaction) reset(r Reset) {
	var longest Micros
	for i := range tx.accounts {
		if a := &tx.accounts[i]; r.Covers(&a.Tier) {
			a.Used, a.Log, a.resetAt, longest = 0, nil, r.At, max(longest, a.Period)
			if a.forfeited = -saturation; a.Kind != FixedWindow {
				a.Aux = 0
			}
		}
	}
	h := tx.holderOrNew(firstResetNode - NodeID(r.Period))
	h.spent, h.end, tx.changed = Tokens(r.At), tx.now+longest, true
}

// recallResets dates each tier's last reset, and repeats any that the record has lost.
func (tx *transaction) recallResets() {
	for _, h := range tx.holders {
		for i := 0; h.node <= firstResetNode && i < len(tx.accounts); i++ {
			if a := &tx.accounts[i]; (Reset{Period: Micros(firstResetNode - h.node)}).Covers(&a.Tier) {
				a.resetAt = max(a.resetAt, Micros(h.spent))
			}
		}
	}
	for _, r := range tx.sync.Resets {
		if tx.revision != 0 && tx.revision < r.At {
			tx.reset(r)
			tx.lowered = r.At
		}
	}
}
