package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/internal/override"
	"github.com/weir/weir/policy"
)

const (
	maxNoteLength = 256
	updateTimeout = 3 * time.Second
)

// Set puts an override or a shadow in force for a time, or with zero until it is removed, and
// returns it with its dates. It replaces the subject's last override, and lifts its ban.
func (c *Control) Set(ctx context.Context, e override.Entry, lasts time.Duration) (override.Entry, error) {
	switch fault := c.Fault(e); {
	case fault != nil:
		return e, fault
	case lasts != 0 && (lasts < 10*time.Millisecond || lasts > policy.MaxPeriod):
		return e, fmt.Errorf("an override lasts from 10ms to 366 days, or until it is removed; not %v", lasts)
	case len(e.Note) > maxNoteLength:
		return e, fmt.Errorf("the note has %d bytes; the most is %d", len(e.Note), maxNoteLength)
	}
	err := c.update(ctx, c.engine.Overrides, allocation.Entry{ID: e.EntryID(), Until: cmp.Or(allocation.ToMicros(lasts), allocation.Forever), Body: e.Encode()})
	if err == nil {
		_, err = c.end(ctx, c.engine.Bans, e.EntryID())
	}
	stored, _ := c.engine.Overrides.Get(e.EntryID())
	e, _ = override.Decode(stored)
	return e, writeError(err)
}

// Remove ends the override and the ban of an entry's subject, or its rule's shadow. It
// returns those that there were.
func (c *Control) Remove(ctx context.Context, e override.Entry) (removed []override.Entry, _ error) {
	if err := c.Refresh(ctx); err != nil {
		return nil, writeError(err)
	}
	for _, replica := range c.replicas() {
		ended, err := c.end(ctx, replica, e.EntryID())
		if err != nil {
			return removed, writeError(err)
		}
		removed = append(removed, ended...)
	}
	return removed, nil
}

func (c *Control) replicas() []*journal.Replica {
	return []*journal.Replica{c.engine.Overrides, c.engine.Bans}
}

// update stores some entries, or none, and brings the node's copy up to date.
func (c *Control) update(ctx context.Context, replica *journal.Replica, writes ...allocation.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, updateTimeout)
	defer cancel()
	return c.await(ctx, func(_ *engine.Driver, done func(error)) { replica.Update(done, writes...) })
}

// end ends the entry of an ID, and returns it if it was in force. The node dates the
// removal itself, since the ledger may not have heard of a ban yet.
func (c *Control) end(ctx context.Context, replica *journal.Replica, id allocation.EntryID) ([]override.Entry, error) {
	stored, inForce := replica.Get(id)
	if !inForce {
		return nil, nil
	}
	e, _ := override.Decode(stored)
	at := max(c.engine.LedgerTime(c.config.Now()), stored.At+1)
	return []override.Entry{e}, c.update(ctx, replica, allocation.Entry{ID: id, At: at, Until: at})
}

func writeError(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, journal.ErrFull):
		return fmt.Errorf("the fleet has %d overrides, counting those that ended in the last day, and that is the most", engine.MaxOverrides)
	}
	return fmt.Errorf("%w, so the change is not confirmed", ErrUnavailable)
}

// Fault returns why an entry does nothing under the policy in force.
func (c *Control) Fault(e override.Entry) error { return e.Fault(c.spec(e.Rule)) }

// spec returns nil if the policy has no such rule.
func (c *Control) spec(name string) *policy.Rule {
	if r := c.rule(name); r != nil {
		return r.Rule
	}
	return nil
}

// Refresh brings the node's copy up to date, if the ledger answers soon.
func (c *Control) Refresh(ctx context.Context) error {
	if err := c.update(ctx, c.engine.Overrides); err != nil {
		return err
	}
	return c.update(ctx, c.engine.Bans)
}

// List returns the entries in force, of one rule or with "" of all: the operators' and then
// the bans, each with the latest first.
func (c *Control) List(rule string) (entries []override.Entry) {
	for _, replica := range c.replicas() {
		all := replica.InForce()
		slices.SortFunc(all, func(a, b allocation.Entry) int { return cmp.Compare(b.At, a.At) })
		for _, stored := range all {
			if e, known := override.Decode(stored); known && (rule == "" || e.Rule == rule) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// Find returns the entry that decides a key's limits, in the order of override.Set.Find.
func (c *Control) Find(rule *policy.Rule, key string) (override.Entry, bool) {
	own := override.EntryID(rule.Name, override.SubjectOf(rule, key).ID)
	ids := []allocation.EntryID{own}
	if p, ok := keymap.ParseNetwork(key); ok && rule.KeyedByAddress() {
		for bits := p.Bits() - 1; bits >= 0; bits-- {
			ids = append(ids, override.EntryID(rule.Name, override.SubjectOf(rule, netip.PrefixFrom(p.Addr(), bits).String()).ID))
		}
	}
	for _, id := range ids {
		if e, found := get(c.engine.Overrides, id); found {
			return e, e.Fault(rule) == nil
		}
	}
	e, found := get(c.engine.Bans, own)
	return e, found && e.Fault(rule) == nil
}

// ShadowOf returns the entry that has switched a rule to shadow.
func (c *Control) ShadowOf(rule string) (override.Entry, bool) {
	return get(c.engine.Overrides, override.ShadowID(rule))
}

func get(replica *journal.Replica, id allocation.EntryID) (override.Entry, bool) {
	if stored, inForce := replica.Get(id); inForce {
		return override.Decode(stored)
	}
	return override.Entry{}, false
}
