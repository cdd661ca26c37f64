package inflight

import (
	"maps"
	"math"
	"slices"
	"strings"
	"sync"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/deadline"
)

// A Verdict is what has become of a Claim.
type Verdict uint8

// The verdicts.
const (
	Waiting    Verdict = iota // for the ledger
	Taken                     // it holds a slot
	Full                      // it was denied one
	Seen                      // its Look was answered
	Unanswered                // the ledger cannot be reached
	Released
)

// A Source is what a verdict rests on.
type Source uint8

// The sources.
const (
	Local Source = iota // the node's own count, and its last grant
	Asked
	Fallback
)

// An Outcome is a verdict, and the slots that the fleet holds as far as the node knows.
type Outcome struct {
	Verdict Verdict
	Source  Source
	Held    int64
}

// A Claim is one request's bid for a slot. It is used once, and must end in Release.
type Claim struct {
	Rule, Key string
	Limit     int64
	// Look only reads how many slots are held.
	Look bool
	// Wake is called when a waiting claim has its verdict. It must not block, nor call the Table.
	Wake func()

	key      *key
	deadline micros
	outcome  Outcome
	asked    bool   // in the key's latest report
	askAt    micros // zero until the ledger has refused it once
}

// RefusedOnce reports whether a claim that has its verdict needed a second look.
func (c *Claim) RefusedOnce() bool { return c.askAt > 0 }

// Tag returns that of the claim's key.
func (c *Claim) Tag() int { return allocation.NewKeyID(c.Rule, c.Key).Tag() }

// Config sets up a Table.
type Config struct {
	// Alone says that the node has no fleet, and so needs no ledger.
	Alone bool
	// Down reports whether the ledger of a tag is out of reach, and Wake asks for a call
	// of Attend. Neither may block, nor call the Table.
	Down func(tag int) bool
	Wake func()
}

// A Table is one node's slots. It holds a key only while that has requests, and for
// a moment after. It is safe for concurrent use.
type Table struct {
	config Config

	mu       sync.Mutex // guards all below, and the claims; no other lock is taken under it
	keys     map[name]*key
	running  map[string]int64 // by rule
	agenda   deadline.Queue[micros, *key]
	attendAt micros
	closed   bool
}

// NewTable returns a table with no slots.
func NewTable(config Config) *Table {
	return &Table{
		config: config, keys: make(map[name]*key), running: make(map[string]int64),
		attendAt: allocation.Never,
	}
}

// Try decides a claim if the node can, and otherwise asks the ledger, for an answer
// by an instant. Later calls return what has become of it.
func (t *Table) Try(c *Claim, by, now allocation.Micros) Outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c.key != nil {
		return c.outcome
	}
	k := t.keyOf(c, now)
	defer t.changed(k, k.running, now)
	if t.config.Alone {
		k.grant.Allowed, k.grantUntil = math.MaxInt64, allocation.Never
	}
	switch c.deadline = by; {
	case (t.closed || t.config.Down(k.id.Tag())) && !k.covers(c, now):
		c.outcome.Verdict = Unanswered
	case k.decide(c, now):
	case t.config.Alone:
		c.outcome = Outcome{Seen, Local, k.running}
	default:
		k.waiting = append(k.waiting, c)
	}
	return c.outcome
}

// keyOf binds a claim to its key.
func (t *Table) keyOf(c *Claim, now micros) *key {
	k := t.keys[name{c.Rule, c.Key}]
	if k == nil {
		k = &key{
			name: name{c.Rule, strings.Clone(c.Key)}, id: allocation.NewKeyID(c.Rule, c.Key),
			demand: demand{since: now}, sentAt: now - allocation.SlotLife,
		}
		k.due.Value, t.keys[k.name] = k, k
	}
	c.key, k.limit, k.usedAt = k, c.Limit, now
	return k
}

// FallBack decides a claim that has been tried and can wait no longer. It takes a slot
// if fewer than share of the key's requests are running on this node. A verdict that
// has come in the meantime stands, and so does a refusal that awaits its second look.
func (t *Table) FallBack(c *Claim, share int64, now allocation.Micros) Outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	if v := c.outcome.Verdict; v != Waiting && v != Unanswered {
		return c.outcome
	}
	k := t.keyOf(c, now)
	defer t.changed(k, k.running, now)
	k.withdraw(c)
	if t.config.Down(k.id.Tag()) && share > 0 && now >= k.sentAt+allocation.SlotLife {
		k.share, k.shareUntil = share, now+rejoinTime
	}
	switch {
	case c.askAt > 0:
		k.deny(c, Asked, now)
	case k.running < share:
		k.admit(c, Fallback)
	default:
		k.deny(c, Fallback, now)
	}
	return c.outcome
}

func (k *key) withdraw(c *Claim) {
	if i := slices.Index(k.waiting, c); i >= 0 {
		k.waiting = slices.Delete(k.waiting, i, i+1)
	}
}

// Release frees the slot that a claim holds, or ends its wait. Only the first call counts.
func (t *Table) Release(c *Claim, now allocation.Micros) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k, verdict := c.key, c.outcome.Verdict
	if c.outcome.Verdict = Released; k == nil || (verdict != Taken && verdict != Waiting) {
		return
	}
	defer t.changed(k, k.running, now)
	if verdict == Waiting {
		k.withdraw(c)
		return
	}
	k.running, k.usedAt = k.running-1, now
	k.demand.ended++
	if len(k.waiting) > 0 && k.decide(k.waiting[0], now) {
		k.waiting[0].Wake()
		k.withdraw(k.waiting[0])
	}
}

// changed follows every change to a key, which had so many requests running before it.
func (t *Table) changed(k *key, before int64, now micros) {
	t.running[k.name.rule] += k.running - before
	switch {
	case t.config.Alone && k.running == 0:
		delete(t.keys, k.name)
	case !t.config.Alone && !k.sending:
		t.schedule(k, min(k.reportAt(!t.closed, now), k.forgetAt()))
	}
}

func (k *key) forgetAt() micros {
	if k.running > 0 || len(k.waiting) > 0 {
		return allocation.Never
	}
	return k.usedAt + linger
}

// schedule has Attend look at a key no later than an instant.
func (t *Table) schedule(k *key, at micros) {
	if !k.due.Running() || at < k.due.At() {
		t.agenda.Set(&k.due, at)
	}
	if at < t.attendAt {
		t.attendAt = at
		t.config.Wake()
	}
}

// HeldElsewhere returns how many slots of a claim's key the other nodes held at the last answer.
func (t *Table) HeldElsewhere(c *Claim) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.keys[name{c.Rule, c.Key}]; k != nil {
		return k.grant.Others
	}
	return 0
}

// Running returns how many slots this node's requests hold, by rule.
func (t *Table) Running() map[string]int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.running)
}
