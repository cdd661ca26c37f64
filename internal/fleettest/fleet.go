// Package fleettest runs fleets of real nodes in one process, against a real Redis, and
// offers them traffic. It uses only the public API of package node.
//
// Its own tests put such fleets through outages, failovers, reloads and overrides. Those of
// a healthy fleet are in node_test.go, at the repository's root.
package fleettest

import (
	"flag"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // for Quota

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const (
	// Customer is the key of tests that need only one.
	Customer = "customer-42"
	// Slack is what a busy machine may add to any time that Weir promises.
	Slack = 3 * time.Second
	// Patience is how long a test waits for a count that should come at once.
	Patience = 20 * time.Second

	ledgerGroups = 128
)

// Main is the TestMain of a package of fleet tests.
func Main(m *testing.M) {
	logging.Disable() // go-redis would report each failed dial
	// These tests mostly wait, so more run at once than there are cores. A
	// -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Within waits for something that Weir promises to do in a given time.
func Within(t *testing.T, promised time.Duration, what string, done func() bool) {
	t.Helper()
	began := time.Now()
	testenv.Eventually(t, what, done)
	if took := time.Since(began); took > promised+Slack {
		t.Errorf("waited %v for %s, want about %v", took, what, promised)
	}
}

// ExactRule returns a rule with no tolerance, as an item of a policy file's list.
func ExactRule(name, limits string, fields ...string) string {
	return fmt.Sprintf("{name: %s, limits: [%s], %s}", name, limits, strings.Join(append(fields, "tolerance: 0"), ", "))
}

// Quota returns a monthly limit, in a zone where no month is about to end.
func Quota(count int) string {
	zone, inTokyo := "Asia/Tokyo", time.Now().UTC().Add(9*time.Hour)
	if inTokyo.Add(2*time.Hour).Month() != inTokyo.Add(-time.Hour).Month() {
		zone = "UTC"
	}
	return fmt.Sprintf("{rate: %d/month, algorithm: fixed-window, zone: %s}", count, zone)
}

// PolicyOf parses rules, each an item of a policy file's list.
func PolicyOf(t *testing.T, rules ...string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [" + strings.Join(rules, ", ") + "]"))
	Must(t, err)
	return p
}

// ConfigOf is for nodes that gossip, and that a slow machine does not make fall back.
func ConfigOf(t *testing.T, rules ...string) node.Config {
	t.Helper()
	return node.Config{
		Policy:  PolicyOf(t, rules...),
		MaxWait: 5 * time.Second,
		Gossip:  &gossip.Config{Bind: "127.0.0.1:0", Secret: "a secret for tests alone"},
	}
}

// QuotaConfig is for counting a rule "api" to the token. A lease that expires is
// charged in full, so these leases are long enough to outlast a stalled machine.
func QuotaConfig(t *testing.T, count int) node.Config {
	t.Helper()
	config := ConfigOf(t, ExactRule("api", Quota(count)))
	config.SyncInterval = time.Second
	return config
}

// A Dialer makes each node a client of its own. A fleet without Redis has none.
type Dialer func() redis.UniversalClient

// DialAddr dials a single server.
func DialAddr(addr string) Dialer {
	return func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }
}

// A Member is a node and what it has logged.
type Member struct {
	*node.Node
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

// StartMember starts a node, which is closed when the test ends.
func StartMember(t *testing.T, config node.Config, dial Dialer) *Member {
	t.Helper()
	m := &Member{t: t}
	config.Logger = slog.New(slog.NewTextHandler(m, nil))
	if dial != nil {
		config.Redis = dial()
		t.Cleanup(func() { _ = config.Redis.Close() })
	}
	var err error
	m.Node, err = node.New(config)
	Must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v\n%s", m.Status(), m.Logged())
		}
		_ = m.Close() // fails if the test has left Redis down
	})
	return m
}

func (m *Member) Write(line []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.Write(line)
}

// Logged returns all that the node has logged.
func (m *Member) Logged() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.String()
}

// MustRule returns a rule that the policy must have.
func (m *Member) MustRule(name string) *node.Rule {
	m.t.Helper()
	rule, err := m.Rule(name)
	Must(m.t, err)
	return rule
}

// AwaitUsed waits until the ledger has exactly so much use of a key of the rule "api".
func (m *Member) AwaitUsed(key string, want int64) {
	m.t.Helper()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		usage, err := m.MustRule("api").Usage(m.t.Context(), key)
		if err == nil && usage[0].Used == want {
			return
		}
		if time.Since(began) > Patience {
			m.t.Fatalf("the ledger reads %+v (error: %v), want %d used", usage, err, want)
		}
	}
}

// AwaitCause waits until both Status and the log say why Redis fails.
func (m *Member) AwaitCause(cause string) {
	m.t.Helper()
	testenv.Eventually(m.t, "Status and the log to say "+cause, func() bool {
		s := m.Status()
		return s.Mode == node.ModeDegraded && strings.HasPrefix(s.StoreError, cause) && strings.Contains(m.Logged(), cause)
	})
}

// A Fleet is the nodes that are running.
type Fleet struct {
	t      *testing.T
	config node.Config
	dial   Dialer
	Nodes  []*Member
}

// StartFleet starts nodes, and waits until they know of each other.
func StartFleet(t *testing.T, size int, config node.Config, dial Dialer) *Fleet {
	t.Helper()
	f := &Fleet{t: t, config: config, dial: dial}
	for range size {
		f.Join()
	}
	f.Settle()
	return f
}

// Join starts one more node.
func (f *Fleet) Join() *Member {
	f.t.Helper()
	config := f.config
	if len(f.Nodes) > 0 && config.Gossip != nil && (f.dial == nil || f.Nodes[0].Status().Mode == node.ModeDegraded) {
		config.Gossip = new(*config.Gossip) // Redis cannot introduce it
		config.Gossip.Seeds = []string{f.Nodes[len(f.Nodes)-1].Status().GossipAddr}
	}
	m := StartMember(f.t, config, f.dial)
	f.Nodes = append(f.Nodes, m)
	return m
}

// Leave closes the oldest node.
func (f *Fleet) Leave() {
	f.t.Helper()
	Must(f.t, f.Nodes[0].Close())
	f.Nodes = f.Nodes[1:]
}

// Observer returns a node that knows nothing but what Redis tells it.
func (f *Fleet) Observer() *Member {
	f.t.Helper()
	config := f.config
	config.Gossip = nil
	return StartMember(f.t, config, f.dial)
}

// All reports whether something is true of every node's status.
func (f *Fleet) All(is func(node.Status) bool) bool {
	return !slices.ContainsFunc(f.Nodes, func(m *Member) bool { return !is(m.Status()) })
}

// InMode returns a check that every node is in a mode.
func (f *Fleet) InMode(mode node.Mode) func() bool {
	return func() bool { return f.All(func(s node.Status) bool { return s.Mode == mode }) }
}

// AwaitMode waits until every node is in a mode.
func (f *Fleet) AwaitMode(mode node.Mode) {
	f.t.Helper()
	testenv.Eventually(f.t, "every node to be "+string(mode), f.InMode(mode))
}

// Settle waits until the nodes are connected and know of each other.
func (f *Fleet) Settle() {
	f.t.Helper()
	if f.dial == nil {
		f.AwaitHolders()
		return
	}
	testenv.Eventually(f.t, fmt.Sprintf("%d nodes to know of each other", len(f.Nodes)), func() bool {
		return f.All(func(s node.Status) bool {
			return s.Mode == node.ModeConnected && s.Nodes == len(f.Nodes) && (f.config.Gossip == nil || len(s.Peers) == len(f.Nodes)-1)
		})
	})
}

// AwaitHolders waits until the nodes have divided the ledger, and each has a part.
func (f *Fleet) AwaitHolders() {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("%d nodes to hold the ledger", len(f.Nodes)), func() bool {
		var held int
		return f.All(func(s node.Status) bool {
			held += s.Ledger.Here
			return s.Ledger.Here > 0 && s.Ledger.Here+s.Ledger.Peers == ledgerGroups
		}) && held == ledgerGroups
	})
}

// SetPolicy gives every node a new policy.
func (f *Fleet) SetPolicy(rules ...string) {
	f.t.Helper()
	for _, m := range f.Nodes {
		Must(f.t, m.SetPolicy(PolicyOf(f.t, rules...)))
	}
}

// Rules returns each node's handle on a rule.
func (f *Fleet) Rules(name string) []*node.Rule {
	f.t.Helper()
	rules := make([]*node.Rule, len(f.Nodes))
	for i, m := range f.Nodes {
		rules[i] = m.MustRule(name)
	}
	return rules
}
