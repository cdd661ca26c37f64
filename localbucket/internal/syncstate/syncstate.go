// Package syncstate is the state machine of one key's exchanges with the ledger.
// A key has at most one sync queued or on its way.
package syncstate

// A State says where a key's next sync stands.
type State uint8

// The states.
const (
	// Idle has no sync planned, unless the key has something left to report.
	Idle State = iota
	// Scheduled syncs at the key's next tick.
	Scheduled
	// Due syncs as soon as it can.
	Due
	// QueuedReport waits for a place in a batch, behind all that is urgent.
	QueuedReport
	// QueuedUrgent waits for a place in a batch, because requests depend on it.
	QueuedUrgent
	// Sent waits for its answer, and is then Idle.
	Sent
	// SentThenScheduled waits for its answer, and is then Scheduled.
	SentThenScheduled
	// SentThenDue waits for its answer, and is then Due.
	SentThenDue
	// Stalled could not reach the ledger. It waits for a request, or for the
	// ledger's return.
	Stalled
)

// An Event is something that can change a State.
type Event uint8

// The events.
const (
	Schedule Event = iota
	Hurry
	QueueReport
	QueueUrgent
	Send
	Answer
	Stall
	Resume
)

// After returns the state that an event leads to. An event that means nothing in
// a state leaves it as it is: a queued key, for one, needs no hurrying, because
// its sync is only written when it is sent.
func (s State) After(e Event) State {
	switch {
	case e == Stall:
		return Stalled
	case s.InFlight():
		return s.afterInFlight(e)
	case e == Send:
		return Sent
	case e == QueueUrgent:
		return QueuedUrgent
	case e == QueueReport:
		return QueuedReport
	case s.Queued():
		return s
	case e == Resume && s == Stalled:
		return Idle
	case e == Schedule && s == Idle:
		return Scheduled
	case e == Hurry && s != Stalled:
		return Due
	default:
		return s
	}
}

func (s State) afterInFlight(e Event) State {
	switch {
	case e == Hurry:
		return SentThenDue
	case e == Schedule && s == Sent:
		return SentThenScheduled
	case e != Answer:
		return s
	case s == SentThenDue:
		return Due
	case s == SentThenScheduled:
		return Scheduled
	default:
		return Idle
	}
}

// Queued reports whether the key waits for a place in a batch.
func (s State) Queued() bool { return s == QueuedReport || s == QueuedUrgent }

// InFlight reports whether the key waits for an answer.
func (s State) InFlight() bool { return s == Sent || s == SentThenScheduled || s == SentThenDue }

// Underway reports whether the key waits for either.
func (s State) Underway() bool { return s.Queued() || s.InFlight() }
