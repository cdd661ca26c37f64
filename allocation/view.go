package allocation

// untouchedSinceSeen reports whether the node has had the key to itself since
// its last result, so that its view is the whole truth. A key without a record
// has been at rest for longer than any report is late.
func (tx *transaction) untouchedSinceSeen() bool {
	for _, h := range tx.holders {
		if h.held > 0 && (h.node != tx.node || h.expired(tx.now)) {
			return false
		}
	}
	return tx.revision == tx.sync.Revision || tx.revision == 0
}

// lostSinceSeen reports whether the record is not the one that the node last saw.
func (tx *transaction) lostSinceSeen() bool {
	seen := tx.sync.Revision
	return seen > tx.revision || (seen > 0 && seen < tx.repaired)
}

// trustView corrects the record from the node's view, which is known to be no
// older than the last refund or reset.
//
// A window rises to the view: by maximum, never by sum, so that any number of
// nodes can repair a record that Redis lost. A bucket falls to the view of a
// node that was alone, which saw when its tokens were spent and so how many of
// them have been refilled. It rises to a view from another ledger.
func (tx *transaction) trustView(alone bool) {
	for i := range tx.sync.Seen {
		seen, a := &tx.sync.Seen[i], tx.accountOf(tx.sync.Tiers[i].ID())
		switch {
		case !a.IsBucket():
			tx.raise(a, seen)
		case tx.sync.Moved && seen.Used > a.Used:
			a.Used, a.Aux, tx.changed = seen.Used, 0, true
		case alone && (seen.Used < a.Used || (seen.Used == a.Used && seen.Aux > a.Aux)):
			a.Used, a.Aux, tx.changed = seen.Used, seen.Aux, true
		}
	}
}

func (tx *transaction) raise(a *account, seen *State) {
	revision := tx.sync.Revision
	if revision > tx.revision && revision >= a.memoryStart(tx.now) {
		// The leases are from before the loss, and the views cover what they spent.
		tx.repaired, tx.changed = tx.now, true
		for i := range tx.holders {
			tx.holders[i].held, tx.holders[i].forfeited = 0, 0
		}
	}
	switch {
	case a.Kind == SlidingLog:
		// Two logs shed entries at different instants, so their sums are only
		// compared after a loss.
		if (revision > tx.revision || revision < tx.repaired || tx.sync.Moved) && seen.Used > a.Used {
			tx.raiseLog(a, seen)
		}
	case seen.At == a.At:
		if seen.Used > a.Used {
			a.Used, tx.changed = seen.Used, true
		}
		if a.Kind == SlidingWindow && seen.Aux > a.Aux {
			a.Aux, tx.changed = seen.Aux, true
		}
	}
}

// raiseLog charges what a log lacks: at the instants of the view's latest entries, as far as
// it has any. The script is never sent them.
func (tx *transaction) raiseLog(a *account, seen *State) {
	lacking, entries := seen.Used-a.Used, seen.entries()
	for i := len(entries) - 1; i >= 0 && lacking > 0; i-- {
		tokens := min(entries[i].Tokens, lacking)
		tx.charge(a.ID(), tokens, entries[i].At)
		lacking -= tokens
	}
	if lacking > 0 {
		tx.charge(a.ID(), lacking, seen.At)
	}
}

// memoryStart returns the instant since which a window's record cannot have
// expired by itself.
func (a *account) memoryStart(now Micros) Micros {
	switch a.Kind {
	case FixedWindow:
		return Micros(a.Aux)
	case SlidingWindow:
		return a.At - 2*a.Period
	default:
		return now - a.Period
	}
}
