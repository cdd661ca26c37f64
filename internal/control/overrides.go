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
	"github.com/weir/weir/internal/control/journal"
	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

const (
	maxNoteLength = 256
	writeTimeout  = 3 * time.Second
)

// ErrUnavailable is the cause of a change or a question that Redis did not take.
var ErrUnavailable = errors.New("no answer from Redis")

// Set puts an override or a shadow in force for a time, or with zero until it is removed, and
// returns it with its dates. It replaces the subject's last override, and lifts its ban.
func (c *Control) Set(ctx context.Context, e Entry, lasts time.Duration) (Entry, error) {
	switch fault := c.Fault(e); {
	case fault != nil:
		return e, fault
	case lasts != 0 && (lasts < 10*time.Millisecond || lasts > policy.MaxPeriod):
		return e, fmt.Errorf("an override lasts from 10ms to 366 days, or until it is removed; not %v", lasts)
	case len(e.Note) > maxNoteLength:
		return e, fmt.Errorf("the note has %d bytes; the most is %d", len(e.Note), maxNoteLength)
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := c.overrides.Write(ctx, e.id(), cmp.Or(allocation.ToMicros(lasts), journal.Forever), e.encode())
	if err == nil {
		_, err = end(ctx, c.bans, e.id())
	}
	stored, _ := c.overrides.Get(e.id())
	e, _ = decode(stored)
	return e, writeError(err)
}

// Remove ends the override and the ban of an entry's subject, or its rule's shadow. It
// returns those that there were.
func (c *Control) Remove(ctx context.Context, e Entry) (removed []Entry, _ error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	for _, replica := range []*journal.Replica{c.overrides, c.bans} {
		if err := replica.Refresh(ctx); err != nil {
			return removed, writeError(err)
		}
		ended, err := end(ctx, replica, e.id())
		if err != nil {
			return removed, writeError(err)
		}
		removed = append(removed, ended...)
	}
	return removed, nil
}

// end ends the entry of an ID, and returns it if it was in force.
func end(ctx context.Context, replica *journal.Replica, id [16]byte) ([]Entry, error) {
	stored, inForce := replica.Get(id)
	if !inForce {
		return nil, nil
	}
	e, _ := decode(stored)
	return []Entry{e}, replica.Write(ctx, id, 0, "")
}

func writeError(err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, journal.ErrFull):
		return fmt.Errorf("the fleet has %d overrides, counting those that ended in the last day, and that is the most", maxOverrides)
	}
	return fmt.Errorf("%w, so the change is not confirmed: %w", ErrUnavailable, err)
}

// Fault returns why an entry does nothing under the policy in force.
func (c *Control) Fault(e Entry) error { return e.fault(c.spec(e.Rule)) }

// spec returns nil if the policy has no such rule.
func (c *Control) spec(name string) *policy.Rule {
	if r := c.rule(name); r != nil {
		return r.Rule
	}
	return nil
}

func (c *Control) onOverride(event journal.Event) {
	e, known := c.apply(event)
	if known && c.loaded.Load() {
		verb := map[journal.Change]string{journal.Started: "set", journal.Removed: "removed", journal.Expired: "expired"}[event.Change]
		c.config.Log.Info("weir: override "+verb, e.attrs()...)
	}
}

// apply passes a change on to the engine.
func (c *Control) apply(event journal.Event) (_ Entry, known bool) {
	e, known := decode(event.Entry)
	switch {
	case known && event.Change == journal.Started:
		c.install(e, event.Entry.Until)
	case known:
		c.uninstall(e)
	}
	// Usually the new entry has taken the old one's place, so that no request finds neither.
	if old, had := decode(event.Replaced); had && (!known || old.target() != e.target()) {
		c.uninstall(old)
	}
	return e, known
}

func (c *Control) install(e Entry, until allocation.Micros) {
	switch rule := c.engineFor(e.Rule); {
	case e.Kind == Shadow:
		rule.SetShadow(true)
	case until == journal.Forever:
		rule.Put(e.target(), engine.Override{Choice: e.Choice, Until: allocation.Never})
	default:
		rule.Put(e.target(), engine.Override{Choice: e.Choice, Until: c.clock.ToLocal(until)})
	}
}

func (c *Control) uninstall(e Entry) {
	if rule := c.engineFor(e.Rule); e.Kind == Shadow {
		rule.SetShadow(false)
	} else {
		rule.Remove(e.target())
	}
}

// Refresh brings the node's copy up to date, if Redis answers soon.
func (c *Control) Refresh(ctx context.Context) error {
	if _, reachable := c.config.Fleet(); !reachable && c.store != nil {
		return ErrUnavailable
	}
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	return cmp.Or(c.overrides.Refresh(ctx), c.bans.Refresh(ctx))
}

// List returns the entries in force, of one rule or with "" of all: the operators' and then
// the bans, each with the latest first.
func (c *Control) List(rule string) (entries []Entry) {
	for _, replica := range []*journal.Replica{c.overrides, c.bans} {
		all := replica.InForce()
		slices.SortFunc(all, func(a, b journal.Entry) int { return cmp.Compare(b.At, a.At) })
		for _, stored := range all {
			if e, known := decode(stored); known && (rule == "" || e.Rule == rule) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// Find returns the entry that decides a key's limits, in the order of override.Set.Find.
func (c *Control) Find(rule *policy.Rule, key string) (Entry, bool) {
	own := entryID(rule.Name, SubjectOf(rule, key).ID)
	ids := [][16]byte{own}
	if p, ok := keymap.ParseNetwork(key); ok && rule.KeyedByAddress() {
		for bits := p.Bits() - 1; bits >= 0; bits-- {
			ids = append(ids, entryID(rule.Name, SubjectOf(rule, netip.PrefixFrom(p.Addr(), bits).String()).ID))
		}
	}
	for _, id := range ids {
		if e, found := get(c.overrides, id); found {
			return e, e.fault(rule) == nil
		}
	}
	e, found := get(c.bans, own)
	return e, found && e.fault(rule) == nil
}

// ShadowOf returns the entry that has switched a rule to shadow.
func (c *Control) ShadowOf(rule string) (Entry, bool) { return get(c.overrides, shadowID(rule)) }

func get(replica *journal.Replica, id [16]byte) (Entry, bool) {
	if stored, inForce := replica.Get(id); inForce {
		return decode(stored)
	}
	return Entry{}, false
}
