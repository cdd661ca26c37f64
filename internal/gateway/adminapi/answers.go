package adminapi

import (
	"time"

	"github.com/weir/weir/internal/control"
	"github.com/weir/weir/internal/control/activity"
	"github.com/weir/weir/internal/override"
)

// Usage is where a key stands. An unlimited key has no tiers.
type Usage struct {
	Rule  string `json:"rule"`
	Tiers []Tier `json:"tiers"`
	// Shared is the rule's shared limit, if it has one. Tiers are then the key's guarantee.
	Shared *Tier `json:"shared,omitempty"`
	// Approximate says that the figures are estimates.
	Approximate bool `json:"approximate,omitempty"`
	// Blocked says that the key is denied whatever its tiers have left.
	Blocked bool `json:"blocked,omitempty"`
	// Caveats say, in sentences, what the answer cannot know.
	Caveats []string `json:"caveats,omitempty"`
}

// InFlight is the Algorithm of a Tier that caps requests in flight.
const InFlight = "in-flight"

// Tier is where a key stands in one limit.
type Tier struct {
	Rate              string  `json:"rate"`
	Algorithm         string  `json:"algorithm"`
	Limit             int64   `json:"limit"`
	Used              int64   `json:"used"`
	Remaining         int64   `json:"remaining"`
	ResetAfterSeconds float64 `json:"reset_after_seconds"`
	// RetryAfterSeconds is when the tier has room for a request of the rule's usual cost.
	RetryAfterSeconds float64 `json:"retry_after_seconds"`
	// Offered is as in node.Usage.
	Offered int64 `json:"offered,omitempty"`
}

// An Explanation is a key's Usage, and the reasons for it.
type Explanation struct {
	Usage
	ID string `json:"id"`
	// Source says where the limits come from, and Plan names them if they have a name.
	Source Source   `json:"source"`
	Plan   string   `json:"plan,omitempty"`
	Limits []string `json:"limits"`
	// SharedLimit, if the rule has one, makes Limits the key's guarantee.
	SharedLimit string `json:"shared_limit,omitempty"`
	// Override is the one that applies, and Shadow the rule's switch to shadow.
	Override *Override `json:"override,omitempty"`
	Shadow   *Override `json:"shadow,omitempty"`
	OnBreach string    `json:"on_breach"`
	// Binds is the index of the tier with the longest wait or else the least left, or -1.
	Binds int `json:"binds"`

	// Recent counts the key's requests in the last minutes, on the nodes that answered.
	Recent                activity.Counts `json:"recent"`
	LastRequestSecondsAgo *float64        `json:"last_request_seconds_ago,omitempty"`
	LastDenialSecondsAgo  *float64        `json:"last_denial_seconds_ago,omitempty"`
	control.Coverage
}

// A Source is where a key's limits come from.
type Source string

// The sources, of which the first that applies wins.
const (
	FromOverride     Source = "override" // or a ban
	FromFileOverride Source = "file_override"
	FromQuestion     Source = "given" // by whoever asked
	FromRequest      Source = "request"
	FromRule         Source = "rule"
	// FromGuess is the rule's own limits, where requests may choose others and no node remembers one.
	FromGuess Source = "unknown"
)

// Reset confirms that a key's use is forgotten.
type Reset struct {
	Rule  string `json:"rule"`
	Reset bool   `json:"reset"`
	// Erased are the tiers that were reset, as they stood before, and Kept the others.
	Erased  []Tier   `json:"erased"`
	Kept    []Tier   `json:"kept,omitempty"`
	Caveats []string `json:"caveats,omitempty"`
}

// Top lists the heaviest keys first. It has a Coverage if it is the fleet's.
type Top struct {
	Offenders []Use `json:"offenders"`
	// By repeats the question's, which shows that the node has understood it.
	By control.Order `json:"by,omitempty"`
	*control.Coverage
}

// Use is what a key has done. Without show_keys, Key is masked or, in the fleet's list, empty.
type Use struct {
	Rule string `json:"rule"`
	Key  string `json:"key"`
	ID   string `json:"id"`
	activity.Counts
}

// An Override is an operator's, or a ban, or a rule's switch to shadow.
type Override struct {
	Rule string        `json:"rule"`
	Kind override.Kind `json:"kind"`
	ID   string        `json:"id,omitempty"`
	// Key is a network or, with show_keys, the key.
	Key    string    `json:"key,omitempty"`
	Plan   string    `json:"plan,omitempty"`
	Limits []string  `json:"limits,omitempty"`
	Note   string    `json:"note,omitempty"`
	Since  time.Time `json:"since"`
	Until  time.Time `json:"until,omitzero"`
	// Ignored says why it does nothing under this node's policy.
	Ignored string `json:"ignored,omitempty"`
}

// Overrides are those that a route has listed, set or removed.
type Overrides struct {
	Overrides []Override `json:"overrides"`
	// Total also counts those beyond a list's limit.
	Total   int      `json:"total"`
	Caveats []string `json:"caveats,omitempty"`
}
