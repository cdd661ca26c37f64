package override

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/keymap"
	"github.com/weir/weir/policy"
)

// MaxKeyLength is the most of a key's text that is kept. A longer key counts all the same,
// through its hash.
const MaxKeyLength = 256

// A Choice is a rule's named plan, or limits of the chooser's own, or neither.
type Choice struct {
	Plan   string         `json:"plan,omitempty"`
	Limits []policy.Limit `json:"limits,omitempty"`
}

// A Kind is what an Entry does.
type Kind string

// The kinds. A node ignores an entry of any other.
const (
	Plan   Kind = "plan"
	Limits Kind = "limits"
	Block  Kind = "block"
	Shadow Kind = "shadow"
	Ban    Kind = "ban"
)

// KindOf returns the kind of an override that has exactly one of a plan, limits and a block.
func KindOf(choice Choice, block bool) (Kind, error) {
	switch plan, limits := choice.Plan != "", len(choice.Limits) > 0; {
	case plan && !limits && !block:
		return Plan, nil
	case limits && !plan && !block:
		return Limits, nil
	case block && !plan && !limits:
		return Block, nil
	}
	return "", errors.New("an override needs exactly one of a plan, limits and a block")
}

// A Subject is a key or a network, as far as it may be known outside the process.
type Subject struct {
	ID ID `json:"id,omitzero"`
	// Key is empty unless the rule has show_keys. It is cut to MaxKeyLength.
	Key     []byte       `json:"key,omitempty"`
	Network netip.Prefix `json:"network,omitzero"`
}

// SubjectOf returns the subject that a key stands for. Under a rule that is keyed by
// address, it may be a network, and all spellings of an address are the same.
func SubjectOf(rule *policy.Rule, key string) Subject {
	var s Subject
	key = rule.CanonicalKey(key)
	if network, ok := keymap.ParseNetwork(key); ok && rule.KeyedByAddress() {
		if key = network.Addr().String(); !network.IsSingleIP() {
			key, s.Network = network.String(), network
		}
	}
	s.ID, s.Key = NewID(key), []byte(Shown(rule, key))
	return s
}

// Shown returns what of a key may leave the process.
func Shown(rule *policy.Rule, key string) string {
	if !rule.ShowKeys {
		return ""
	}
	return strings.Clone(key[:min(len(key), MaxKeyLength)])
}

// Text returns the network or the key, or "" if the key is not to be shown.
func (s Subject) Text() string {
	if s.Network.IsValid() {
		return s.Network.String()
	}
	return string(s.Key)
}

// An Entry is an override, a ban, or a rule's switch to shadow. Its JSON is what Redis holds.
type Entry struct {
	Rule string `json:"rule"`
	Kind Kind   `json:"kind"`
	Subject
	Choice
	Note string `json:"note,omitempty"`
	// RoomAt is when a banned key's limits have room again, if that is after the ban's end.
	RoomAt allocation.Micros `json:"room_at,omitempty"`

	// Until is zero for an entry that stays until it is removed.
	Since, Until time.Time `json:"-"`
}

// EntryID returns the name in a journal of a key's override, or of its ban.
func EntryID(rule string, key ID) allocation.EntryID {
	return allocation.EntryID(allocation.NewKeyID(rule, string(key[:])))
}

// ShadowID returns that of a rule's switch to shadow.
func ShadowID(rule string) allocation.EntryID {
	return allocation.EntryID(allocation.NewKeyID(rule, string(Shadow)))
}

// EntryID returns the entry's name in its journal.
func (e *Entry) EntryID() allocation.EntryID {
	if e.Kind == Shadow {
		return ShadowID(e.Rule)
	}
	return EntryID(e.Rule, e.ID)
}

// Target returns what the entry applies to.
func (e *Entry) Target() Target {
	return Target{ID: e.ID, Network: e.Network, Ban: e.Kind == Ban}
}

// Encode returns the entry's body in its journal.
func (e *Entry) Encode() string {
	body, _ := json.Marshal(e) // none of its types can fail
	return string(body)
}

// Decode reads an entry of a journal. It reports false for a removal, or an unknown kind.
func Decode(stored allocation.Entry) (e Entry, known bool) {
	if stored.Body == "" || json.Unmarshal([]byte(stored.Body), &e) != nil {
		return e, false
	}
	if e.Since = time.UnixMicro(int64(stored.At)); stored.Until < allocation.Forever {
		e.Until = time.UnixMicro(int64(stored.Until))
	}
	switch e.Kind {
	case Plan:
		return e, e.Plan != ""
	case Limits:
		return e, len(e.Limits) > 0
	default:
		return e, e.Kind == Block || e.Kind == Shadow || e.Kind == Ban
	}
}

// Fault returns why an entry does nothing under a rule, which is nil if the policy lacks it.
func (e *Entry) Fault(rule *policy.Rule) error {
	if rule == nil {
		return errors.New("the policy has no such rule")
	}
	_, hasPlan := rule.Plans[e.Plan]
	switch {
	case e.Kind == Plan && !hasPlan:
		return fmt.Errorf("the rule has no plan %q; it has %q", e.Plan, slices.Sorted(maps.Keys(rule.Plans)))
	case e.Kind == Ban && rule.Ban.For == 0:
		return errors.New("the rule no longer bans")
	case e.Network.IsValid() && !rule.KeyedByAddress():
		return errors.New("the rule is not keyed by address")
	case rule.CanonicalKey(string(e.Key)) != string(e.Key):
		return errors.New("it was set for a key with capitals before the rule had ignore_case; remove it by its id, and set it again")
	case e.Kind != Limits:
		return nil
	}
	if err := policy.ValidateLimits(e.Limits); err != nil {
		return err
	}
	if e.CapsInFlight() && rule.Match.Domain != "" {
		return errors.New("in_flight needs to see a request end, and Envoy's rate limit service never does")
	}
	if e.CapsInFlight() && rule.MaxWait != nil && *rule.MaxWait == 0 {
		return errors.New("only Redis knows whether an in_flight slot is free, and the rule has max_wait: 0")
	}
	return rule.Mode.Check(e.Limits)
}

// CapsInFlight reports whether the entry's own limits have an in_flight tier.
func (e *Entry) CapsInFlight() bool { return (&policy.Rule{Limits: e.Limits}).CapsInFlight() }

// Attrs describes an entry to a logger.
func (e *Entry) Attrs() []any {
	attrs := []any{"rule", e.Rule, "kind", string(e.Kind)}
	add := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	if e.Kind != Shadow {
		add("id", e.ID.String())
	}
	add("key", e.Text())
	add("plan", e.Plan)
	add("limits", strings.Join(LimitsText(e.Limits), ", "))
	if !e.Until.IsZero() {
		add("until", e.Until.UTC().Format(time.RFC3339))
	}
	add("note", e.Note)
	return attrs
}
