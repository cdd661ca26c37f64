// Package journal is a node's side of the ledger's journals. A [Replica] keeps a copy
// of one, a [Feed] hands on each new entry of one, and a [Call] is a single exchange.
//
// Each is a [Follower], which says what to put in the next batch and takes in the answer.
package journal

import (
	"errors"

	"github.com/weir/weir/allocation"
)

type (
	micros = allocation.Micros
	entry  = allocation.Entry
)

// These keep a script call to a few milliseconds of Redis's time.
const (
	PageSize  = 512
	maxWrites = 128
)

var (
	// ErrUnanswered is the error of an exchange that the ledger did not answer.
	ErrUnanswered = errors.New("no answer from Redis")
	// ErrFull is the error of a write to a journal that is at its capacity.
	ErrFull = errors.New("the journal is full")
)

// A Follower has at most one exchange with its journal at a time. Calls must not overlap.
type Follower interface {
	Journal() *allocation.Journal
	// Urgent reports whether it has something to do before the next poll.
	Urgent() bool
	// Next starts an exchange, which ends in Complete or Fail.
	Next(now allocation.Micros) allocation.JournalSync
	Complete(s *allocation.JournalSync, page *allocation.Page, now allocation.Micros)
	// Fail may also come without Next, when the ledger is known to be out of reach.
	Fail()
}

// lost reports whether the ledger lacks what a reader had seen.
func lost(s *allocation.JournalSync, page *allocation.Page) bool {
	return s.After.Epoch != 0 && s.After.Epoch != page.Next.Epoch
}

// A Call is one exchange.
type Call struct {
	Sync allocation.JournalSync
	// Done is called once, with the answer or ErrUnanswered. It must not block.
	Done func(allocation.Page, error)
}

// Journal implements Follower.
func (c *Call) Journal() *allocation.Journal { return &c.Sync.Journal }

// Urgent implements Follower. A call is urgent until it is done.
func (c *Call) Urgent() bool { return c.Done != nil }

// Next implements Follower.
func (c *Call) Next(allocation.Micros) allocation.JournalSync { return c.Sync }

// Complete implements Follower.
func (c *Call) Complete(_ *allocation.JournalSync, page *allocation.Page, _ allocation.Micros) {
	c.Done(*page, nil)
	c.Done = nil
}

// Fail implements Follower.
func (c *Call) Fail() {
	c.Done(allocation.Page{}, ErrUnanswered)
	c.Done = nil
}
