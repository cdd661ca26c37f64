package fleettest

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// inEachMode runs a test with the field that puts a rule in each mode.
func inEachMode(t *testing.T, test func(t *testing.T, mode string)) {
	t.Helper()
	for _, mode := range []string{"bounded", "approximate"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			test(t, "mode: "+mode)
		})
	}
}

// startBehindProxy returns a fleet, and the proxy by which it reaches Redis.
func startBehindProxy(t *testing.T, size int, config node.Config) (*Fleet, *testenv.Proxy) {
	t.Helper()
	proxy := testenv.StartProxy(t, testenv.StartRedis(t).Addr)
	return StartFleet(t, size, config, DialAddr(proxy.Addr)), proxy
}

// customersAndFloods plays a limit of 20/s with a burst of 40. Each customer has half that rate
// and keeps to one node. Each flood has six times the rate, and is spread over all nodes.
func (f *Fleet) customersAndFloods(length time.Duration) (customers Tally, floods []Tally) {
	const customerKeys, floodKeys = 30, 4
	rules, floods := f.Rules("api"), make([]Tally, floodKeys)
	customers = Together(customerKeys+floodKeys, func(i int) Tally {
		if i < floodKeys {
			floods[i] = Pace(length, 120, f.InTurn("api", fmt.Sprint("flood-", i)))
			return Tally{}
		}
		return Pace(length, 10, func(int) node.Decision { return rules[i%len(rules)].Allow(f.t.Context(), fmt.Sprint("customer-", i)) })
	})
	return customers, floods
}

func TestOutageHarmsNoCustomerAndLetsNoFloodThrough(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testenv.Proxy){"down": (*testenv.Proxy).Refuse, "silent": (*testenv.Proxy).Swallow} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inEachMode(t, func(t *testing.T, mode string) {
				const rate, burst, length = 20, 40, 3 * time.Second
				config := ConfigOf(t, "{name: api, limits: {rate: 20/s, burst: 40}, "+mode+"}")
				config.MaxWait = time.Second // or a stalled machine looks like peers that do not answer
				f, proxy := startBehindProxy(t, 6, config)
				_, before := f.customersAndFloods(4 * time.Second) // the floods use up their bursts, and the nodes warm up
				fail(proxy)
				customers, onset := f.customersAndFloods(length) // a silent Redis takes over a second to notice
				later, floods := f.customersAndFloods(length)
				customers.Add(later)
				customers.WantBetween(t, 0.995*float64(customers.Offered), float64(customers.Offered))
				for i, flood := range floods {
					flood.WantBetween(t, 0, flood.Refill(rate)+3*burst) // the head start that the manual states
					// What a flood gets ahead in one stretch it pays back in the next, so only the sum has a least.
					flood.Add(before[i])
					flood.Add(onset[i])
					flood.WantBetween(t, rate*(4+2*length.Seconds())-burst, float64(flood.Offered)/2)
				}
				f.AwaitHolders()
			})
		})
	}
}

func TestStandInsKeepCapsSharedLimitsAndBans(t *testing.T) {
	t.Parallel()
	f, proxy := startBehindProxy(t, 3, ConfigOf(t,
		ExactRule("capped", "{in_flight: 4}"),
		ExactRule("shared", "20/year", "shared_limit: 100/year"),
		ExactRule("api", "2/hour", "ban: {after: 6/min, for: 1h}"),
	))
	proxy.Refuse()
	f.AwaitHolders()

	caps := f.Rules("capped")
	Send(12, func(i int) node.Decision {
		slot := caps[i%len(caps)].Acquire(t.Context(), Customer)
		t.Cleanup(slot.Release)
		return slot.Decision
	}).WantBetween(t, 4, 4)

	// A key is denied for a moment if its tokens are leased to another node, so it comes back for them.
	spend := func(key string, requests, want int) Tally {
		got := Send(requests, f.InTurn("shared", key))
		for began := time.Now(); got.Admitted < want && time.Since(began) < Patience; {
			got.Add(Pace(200*time.Millisecond, 15, f.InTurn("shared", key)))
		}
		return got
	}
	spend("batch", 150, 50).WantBetween(t, 50, 60) // its guarantee, and what it may borrow
	spend("chat", 20, 20).WantBetween(t, 20, 20)

	Send(12, f.InTurn("api", "guesser")).WantBetween(t, 2, 2) // no node sees six denials by itself
	f.awaitReason("guesser", node.ReasonBanned)
}

func TestOverridesAreSetInAnOutageAndOutlastIt(t *testing.T) {
	t.Parallel()
	f, proxy := startBehindProxy(t, 3, ConfigOf(t, ExactRule("api", "100/s"), ExactRule("faulty", "1/year")))
	Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "pardoned", node.Override{Block: true}))
	f.awaitReason("pardoned", node.ReasonBlocked)
	proxy.Refuse()
	f.AwaitHolders()
	Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "abuser", node.Override{Block: true}))
	Must(t, f.Nodes[1].MustRule("api").RemoveOverride(t.Context(), "pardoned"))
	Must(t, f.Nodes[2].MustRule("faulty").SetShadow(t.Context(), time.Hour, "it denies everyone"))
	inForce := func() bool { return f.All(func(s node.Status) bool { return s.Overrides == 1 && len(s.Shadows) == 1 }) }
	Within(t, 2*time.Second, "every node to have the changes", inForce)
	Send(6, f.InTurn("api", "abuser")).WantBetween(t, 0, 0)
	Send(6, f.InTurn("api", "pardoned")).WantBetween(t, 6, 6)
	Send(6, f.InTurn("faulty", Customer)).WantBetween(t, 6, 6)

	proxy.Heal()
	f.Settle()
	f.Nodes = append(f.Nodes, f.Observer())
	Within(t, 2*time.Second, "Redis to have them", inForce)
	f.awaitReason("abuser", node.ReasonBlocked)
	f.awaitReason("pardoned", node.ReasonExempt)
}

func TestNodeThatAloneLosesRedisWorksThroughAPeer(t *testing.T) {
	t.Parallel()
	const rate, length = 200, 3 * time.Second
	server := testenv.StartRedis(t)
	proxy := testenv.StartProxy(t, server.Addr)
	f := StartFleet(t, 3, ConfigOf(t, ExactRule("api", "{rate: 200/s}")), DialAddr(server.Addr))
	f.dial = DialAddr(proxy.Addr)
	cutOff := f.Join()
	f.Settle()
	proxy.Refuse()
	cutOff.AwaitCause("unreachable")
	testenv.Eventually(t, "a peer to pass its batches on", func() bool { return cutOff.Status().Ledger.Relayed == ledgerGroups })
	got := f.Flood(length, 150)
	if got.WantBetween(t, rate*length.Seconds(), rate+got.Refill(rate)+1); got.Fallbacks > 0 {
		t.Errorf("%v; want no fallback", got)
	}
}

func TestQuotaUseIsWhatWasServedAfterARedeployInAnOutage(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode string) {
		config := ConfigOf(t, "{name: api, limits: "+Quota(1000)+", "+mode+"}")
		config.SyncInterval = time.Second
		f, proxy := startBehindProxy(t, 3, config)
		served := Send(3, f.InTurn("api", Customer)) // too few for a lease, which an outage would charge in full
		f.Observer().AwaitUsed(Customer, 3)
		proxy.Refuse()
		f.AwaitHolders()
		if _, err := f.Nodes[0].MustRule("api").Usage(t.Context(), Customer); !errors.Is(err, node.ErrUnavailable) {
			t.Errorf("a stand-in cannot know the use, but Usage returned %v", err)
		}
		for range 3 {
			f.Join()
		}
		for range 3 {
			f.AwaitHolders()
			served.Add(Pace(300*time.Millisecond, 200, f.InTurn("api", Customer)))
			f.Leave()
		}
		served.WantBetween(t, 183, 183)
		proxy.Heal()
		observer := f.Observer()
		observer.AwaitUsed(Customer, 183)
		for len(f.Nodes) > 0 { // whatever they still had to say
			f.AwaitMode(node.ModeConnected)
			f.Leave()
		}
		observer.AwaitUsed(Customer, 183)
	})
}

func TestFleetWithoutRedisSharesLimitsAndOverrides(t *testing.T) {
	t.Parallel()
	f := StartFleet(t, 3, ConfigOf(t, "{name: api, limits: 10/min}"), nil)
	f.AwaitMode(node.ModePeers)
	for _, key := range NumberedKeys(10) {
		Send(30, f.InTurn("api", key)).Want(t, 10)
	}
	Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "abuser", node.Override{Block: true}))
	f.awaitReason("abuser", node.ReasonBlocked)
	for _, m := range f.Nodes {
		for line := range strings.Lines(m.Logged()) {
			stranger := strings.Contains(line, "unacceptable label") // another test has dialled a port that was its own
			if !stranger && (strings.Contains(line, "WARN") || strings.Contains(line, "Redis")) {
				t.Errorf("a healthy node logged: %s", line)
			}
		}
	}
}

func TestFleetWithoutRedisKeepsQuotasAndOverridesThroughARollingRestart(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode string) {
		// A record that moves can miss the requests of that moment, which a stalled machine draws out.
		// The simulator holds that to 1% of a quota. Here it may be a second's worth.
		const quota = 2000
		f := StartFleet(t, 3, ConfigOf(t, fmt.Sprintf("{name: api, limits: %s, %s}", Quota(quota), mode)), nil)
		Must(t, f.Nodes[0].MustRule("api").SetOverride(t.Context(), "abuser", node.Override{Block: true}))
		keys := NumberedKeys(12)
		for _, key := range keys {
			if d := f.Nodes[0].MustRule("api").AllowN(t.Context(), key, quota-400); !d.Allowed {
				t.Fatalf("the first request of %s got %+v", key, d)
			}
		}
		for range 3 { // it does not wait for a new node to take its part
			got := ForKeys(keys, func(key string) Tally { return Pace(time.Second, 100, f.InTurn("api", key)) })
			got.Want(t, got.Offered)
			f.Join()
			testenv.Eventually(t, "the new node to be ready", f.InMode(node.ModePeers))
			f.Leave()
		}
		f.AwaitHolders()
		ForKeys(keys, func(key string) Tally {
			got := Pace(3*time.Second, 100, f.InTurn("api", key))
			got.WantBetween(t, 50, 100+100)
			return got
		})
		f.awaitReason("abuser", node.ReasonBlocked)
	})
}
