package weir_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata" // for quota

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const (
	customer = "customer-42"
	// slack is what a busy machine may add to any time that Weir promises.
	slack = 3 * time.Second
	// patience is how long a test waits for a count that should come at once.
	patience = 20 * time.Second
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// within waits for something that Weir promises to do in a given time.
func within(t *testing.T, promised time.Duration, what string, done func() bool) {
	t.Helper()
	began := time.Now()
	testenv.Eventually(t, what, done)
	if took := time.Since(began); took > promised+slack {
		t.Errorf("waited %v for %s, want about %v", took, what, promised)
	}
}

// exactRule returns a rule with no tolerance, as an item of a policy file's list.
func exactRule(name, limits string, fields ...string) string {
	return fmt.Sprintf("{name: %s, limits: [%s], %s}", name, limits, strings.Join(append(fields, "tolerance: 0"), ", "))
}

// quota returns a monthly limit, in a zone where no month is about to end.
func quota(count int) string {
	zone := "UTC"
	if now := time.Now().UTC(); now.Add(time.Hour).Month() != now.Add(-time.Hour).Month() {
		zone = "Asia/Tokyo"
	}
	return fmt.Sprintf("{rate: %d/month, algorithm: fixed-window, zone: %s}", count, zone)
}

func policyOf(t *testing.T, rules ...string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte("rules: [" + strings.Join(rules, ", ") + "]"))
	must(t, err)
	return p
}

// configOf is for nodes that gossip, and that a slow machine does not make fall back.
func configOf(t *testing.T, rules ...string) node.Config {
	t.Helper()
	return node.Config{
		Policy:  policyOf(t, rules...),
		MaxWait: 5 * time.Second,
		Gossip:  &gossip.Config{Bind: "127.0.0.1:0", Secret: "a secret for tests alone"},
	}
}

// quotaConfig is for counting a rule "api" to the token. A lease that expires is
// charged in full, so these leases are long enough to outlast a stalled machine.
func quotaConfig(t *testing.T, count int) node.Config {
	t.Helper()
	config := configOf(t, exactRule("api", quota(count)))
	config.SyncInterval = time.Second
	return config
}

// A dialer makes each node a client of its own.
type dialer func() redis.UniversalClient

func dialAddr(addr string) dialer {
	return func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: addr}) }
}

// A member is a node and what it has logged.
type member struct {
	*node.Node
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

func startMember(t *testing.T, config node.Config, dial dialer) *member {
	t.Helper()
	m := &member{t: t}
	config.Redis, config.Logger = dial(), slog.New(slog.NewTextHandler(m, nil))
	var err error
	m.Node, err = node.New(config)
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("%+v\n%s", m.Status(), m.logged())
		}
		_ = m.Close() // fails if the test has left Redis down
		_ = config.Redis.Close()
	})
	return m
}

func (m *member) Write(line []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.Write(line)
}

func (m *member) logged() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.String()
}

func (m *member) rule(name string) *node.Rule {
	m.t.Helper()
	rule, err := m.Rule(name)
	must(m.t, err)
	return rule
}

// awaitUsed waits until the ledger has exactly so much use of a key of the rule "api".
func (m *member) awaitUsed(key string, want int64) {
	m.t.Helper()
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		usage, err := m.rule("api").Usage(m.t.Context(), key)
		if err == nil && usage[0].Used == want {
			return
		}
		if time.Since(began) > patience {
			m.t.Fatalf("the ledger reads %+v (error: %v), want %d used", usage, err, want)
		}
	}
}

// awaitCause waits until both Status and the log say why Redis fails.
func (m *member) awaitCause(cause string) {
	m.t.Helper()
	testenv.Eventually(m.t, "Status and the log to say "+cause, func() bool {
		s := m.Status()
		return s.Mode == node.ModeDegraded && strings.HasPrefix(s.StoreError, cause) && strings.Contains(m.logged(), cause)
	})
}

// A fleet is the nodes that are running.
type fleet struct {
	t      *testing.T
	config node.Config
	dial   dialer
	nodes  []*member
}

// startFleet starts nodes, and waits until they know of each other.
func startFleet(t *testing.T, size int, config node.Config, dial dialer) *fleet {
	t.Helper()
	f := &fleet{t: t, config: config, dial: dial}
	for range size {
		f.join()
	}
	f.settle()
	return f
}

func (f *fleet) join() *member {
	f.t.Helper()
	m := startMember(f.t, f.config, f.dial)
	f.nodes = append(f.nodes, m)
	return m
}

// leave closes the oldest node.
func (f *fleet) leave() {
	f.t.Helper()
	must(f.t, f.nodes[0].Close())
	f.nodes = f.nodes[1:]
}

// observer returns a node that knows nothing but what Redis tells it.
func (f *fleet) observer() *member {
	f.t.Helper()
	config := f.config
	config.Gossip = nil
	return startMember(f.t, config, f.dial)
}

func (f *fleet) all(is func(node.Status) bool) bool {
	return !slices.ContainsFunc(f.nodes, func(m *member) bool { return !is(m.Status()) })
}

func (f *fleet) inMode(mode node.Mode) func() bool {
	return func() bool { return f.all(func(s node.Status) bool { return s.Mode == mode }) }
}

func (f *fleet) awaitMode(mode node.Mode) {
	f.t.Helper()
	testenv.Eventually(f.t, "every node to be "+string(mode), f.inMode(mode))
}

func (f *fleet) settle() {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("%d nodes to know of each other", len(f.nodes)), func() bool {
		return f.all(func(s node.Status) bool {
			return s.Mode == node.ModeConnected && s.Nodes == len(f.nodes) && (f.config.Gossip == nil || len(s.Peers) == len(f.nodes)-1)
		})
	})
}

func (f *fleet) setPolicy(rules ...string) {
	f.t.Helper()
	for _, m := range f.nodes {
		must(f.t, m.SetPolicy(policyOf(f.t, rules...)))
	}
}

// rules returns each node's handle on a rule.
func (f *fleet) rules(name string) []*node.Rule {
	f.t.Helper()
	rules := make([]*node.Rule, len(f.nodes))
	for i, m := range f.nodes {
		rules[i] = m.rule(name)
	}
	return rules
}
