package main

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/sim"
)

func TestTheDemoComparesAndSuggestsCommandsThatParse(t *testing.T) {
	t.Parallel()
	got := loadsim(t, "", "")
	if got.status != 0 || got.log != "" {
		t.Fatalf("status %d, and %q beside the output", got.status, got.log)
	}
	contains(t, got.out, "approximate", "Central limiter", "Even split", "Weir", "redis-down")
	_, suggestions, _ := strings.Cut(got.out, "Try next:\n")
	for _, line := range strings.Split(suggestions, "\n")[:4] {
		command, _, _ := strings.Cut(strings.TrimSpace(line), "  ")
		if _, err := kong.Must(&cli{}).Parse(strings.Fields(command)[1:]); err != nil {
			t.Errorf("%s: %v", command, err)
		}
	}
}

func TestHelpIsNoFailure(t *testing.T) {
	for _, command := range []string{"", "run", "replay", "suggest", "sweep", "tune", "chaos"} {
		contains(t, succeed(t, command+" --help"), "Usage: loadsim "+command)
	}
}

func TestJSONHasItsFieldsAndRepeatsWithItsSeed(t *testing.T) {
	text := succeed(t, "run --json --keys 2"+brief)
	fields := decode[map[string]any](t, text)
	for _, name := range strings.Fields("requests keys offered admitted exact excess error waited fallbacks store_ops even_split heartbeats batches " +
		"denied within_limit wrongly_denied key_error_min key_error_max peak_bursts notices") {
		if _, isNumber := fields[name].(float64); !isNumber {
			t.Errorf("%s is %v, want a number", name, fields[name])
		}
	}
	contains(t, text, `"rules":[{"name":"api","matched":`, `"keys_denied":2,`, `"top_keys":[{"key":"`)
	if s := decode[score](t, text); s.Keys != 2 || math.Abs(s.Error-(float64(s.Admitted)/float64(s.Exact)-1)) > 1e-12 {
		t.Errorf("got %+v", s)
	}
	if text != succeed(t, "run --json --keys 2"+brief) || decode[score](t, text) == scoreOf(t, "run --keys 2 --seed 2"+brief) {
		t.Error("want the same run from the same seed, and another from another")
	}
}

func TestEveryFlagReachesTheRun(t *testing.T) {
	t.Parallel()
	for base, flags := range map[string][]string{
		"": {
			"--nodes 3", "--burst 20", "--algorithm sliding-log", "--keys 5", "--skew 0.9", "--sync-interval 30ms",
			"--tolerance 50%", "--max-wait 0", "--rtt 9ms", "--fault redis-down@1s",
			"--rtt 1ms,9ms", "--limit 250/min", "--sticky 1", "--shape ramp", "--shape wave:1s", "--shape on-off:1s/1s", "--costs 1:90%,5-9:10%",
		},
		"--shape ramp":                     {"--trough 50%"},
		"--keys 5":                         {"--zipf 2"},
		"--skew 0.9":                       {"--move 1s"},
		"--skew 0.9 --fault redis-down@0s": {"--no-gossip", "--fault crash:2,3@1s"},
	} {
		effect := func(flag string) [4]int64 {
			s := scoreOf(t, "run"+brief+base+" "+flag)
			return [4]int64{s.Admitted, s.Waited, s.Fallbacks, s.StoreOps}
		}
		without := effect("")
		for _, flag := range flags {
			if effect(flag) == without {
				t.Errorf("%s changes nothing", flag)
			}
		}
	}
}

func TestValuesMayBeSpelledInSeveralWays(t *testing.T) {
	want := scoreOf(t, "run --duration 1s --limit 200/s --load 600 --skew 0.9")
	for _, flags := range []string{"--limit 200/Second --load 600/s --skew 90%", "--limit=200rps --load=36k/min --skew=.9"} {
		if got := scoreOf(t, "run --duration 1s "+flags); got != want {
			t.Errorf("%s gives %+v, want %+v", flags, got, want)
		}
	}
}

func TestRedisFiguresCoverTheQuietHours(t *testing.T) {
	t.Parallel()
	got := decode[struct {
		Heartbeats int64
		Polls      int64   `json:"redis_polls"`
		Mean       float64 `json:"redis_mean_ops_per_second"`
		Peak       float64 `json:"redis_peak_ops_per_second"`
		Records    int64   `json:"redis_records"`
	}](t, succeed(t, "run --json --nodes 2 --limit 100/month --algorithm fixed-window --keys 3 --load 2/hour --duration 1d"))
	// Each node beats every 1.2 s, and polls every 0.6 s from its first request on.
	if beats := int64(2 * 72_000); got.Heartbeats < beats-100 || got.Heartbeats > beats+100 || got.Polls < 3*beats/2 || got.Polls > 2*beats+100 {
		t.Errorf("got %+v", got)
	}
	if got.Mean < 4.1 || got.Mean > 5.1 || got.Peak < 6 || got.Records != 3 {
		t.Errorf("got %+v", got)
	}
}

func TestMaxWaitZeroNeverWaits(t *testing.T) {
	if s := scoreOf(t, "run --max-wait 0 --limit 20/s --load 100 --duration 3s"); s.Waited != 0 || s.Fallbacks == 0 {
		t.Errorf("%d waited and %d fell back, want only fallbacks", s.Waited, s.Fallbacks)
	}
}

func TestAPolicyGivesTheRule(t *testing.T) {
	for flags, want := range map[string]score{
		"--rule api":                {Exact: 100},
		"--rule api --plan pro":     {Exact: 300},
		"--rule api --tolerance 1%": {Exact: 100, Tolerance: 0.01},
		"--rule login":              {Exact: 5, Tolerance: 0.05},
	} {
		if got := scoreOf(t, "run --duration 1s --load 600 "+flags, "--policy", policies); got.Exact != want.Exact || got.Tolerance != want.Tolerance {
			t.Errorf("%s: got %+v, want %+v", flags, got, want)
		}
	}
	lone := tempFile(t, "lone.yaml", "rules: [{name: a, limits: [{rate: 10/day}], cost: 3}]")
	if got := scoreOf(t, "run --duration 1s --load 100", "--policy", lone); got.Exact != 9 {
		t.Errorf("exact is %d, want three requests at the rule's cost", got.Exact)
	}
}

func TestBadFlagsAreNamedWithWhatIsExpected(t *testing.T) {
	for line, want := range map[string]string{
		"run --nodes 0":                                   "--nodes is 0: want 1 to",
		"run --nodes -3":                                  "--nodes is -3: want 1 to",
		"run --nodes many":                                `int but got "many"`,
		"run --limit 100":                                 `"100": write a count and a period`,
		"run --burst 0":                                   "--burst is 0: want 1 to",
		"run --burst 5 --algorithm fixed-window":          "--burst 5: a fixed-window has no burst",
		"run --algorithm gcra":                            `"gcra"; use one of`,
		"run --load 0":                                    `--load: "0": want`,
		"run --load NaN":                                  `--load: "NaN": want`,
		"run --load Inf":                                  `--load: "Inf": want`,
		"run --load 1e9":                                  "3e+10 requests: want at most",
		"run --duration 0":                                "--duration is 0s: want",
		"run --keys 0":                                    "--keys is 0: want",
		"run --keys 99999999999":                          "--keys is 99999999999: want",
		"run --keys 9 --zipf NaN":                         "--zipf is NaN: want",
		"run --zipf 1.1":                                  "add --keys",
		"run --skew 90":                                   `--skew: "90": want a part from 0 to 1`,
		"run --move 2s":                                   "add --skew",
		"run --sync-interval 0":                           "--sync-interval is 0s: want 1ms to 10s",
		"run --tolerance 5":                               `"5" is ambiguous`,
		"run --max-wait -1s":                              "--max-wait is -1s: want 0s to",
		"run --rtt 0":                                     "--rtt is 0s: want",
		"run --fault meteor@1s":                           `unknown kind "meteor"`,
		"run --fault crash:9@1s":                          "no node 9 in a fleet of 8",
		"run --fault redis-down@40s":                      "never happens: the traffic ends at 30s",
		"run --nodes 9999 --load 1 --duration 99h":        "too much to simulate",
		"run --nodes 9999 --fault redis-down@1s":          "or --no-gossip",
		"run --plan pro":                                  "--plan needs --policy",
		"run --policy absent.yaml":                        "absent.yaml",
		"run --policy P":                                  "needs --rule NAME: the rules of testdata/limits.yaml are: api, login",
		"run --policy P --rule x":                         `--rule "x": the rules of`,
		"run --policy P --rule api --plan x":              `--plan "x": the plans of rule api are: pro`,
		"run --policy P --limit 1/s":                      "--limit contradicts --policy",
		"run --html --json":                               `--html "--json": want a file's name`,
		"run --html absent/r.html":                        "there is no directory absent",
		"run --redis=":                                    "--redis is empty",
		"run --redis nowhere":                             "must start with redis://",
		"run --redis nowhere --rtt 2ms":                   "--rtt is simulated",
		"run --redis nowhere --nodes 500":                 "with --redis, want at most 128",
		"run --redis nowhere --duration 99h":              "plays it in real time",
		"run --speed 2":                                   "unknown flag --speed",
		"replay absent.csv":                               "absent.csv",
		"replay S --speed 0":                              "--speed is 0: want",
		"replay S --key nobody":                           `"nobody"`,
		"replay S --load 5":                               "unknown flag --load",
		"sweep S --load 5":                                "--load contradicts the trace",
		"sweep --key user":                                "--key needs a trace",
		"sweep --nodes 4,0":                               "--nodes is 0: want",
		"sweep --tolerance=":                              "--tolerance has 0 values",
		"sweep --csv --json":                              "--csv contradicts --json",
		"sweep --load 1e7":                                "90 runs make",
		"run --mode exact":                                "want bounded or approximate",
		"run --mode approximate --max-wait 5ms":           "never waits",
		"run --mode approximate --algorithm leaky-bucket": "--mode approximate: a leaky-bucket",
		"sweep --mode bounded,approximate --algorithm leaky-bucket": "--mode approximate: a leaky-bucket",
		"run --policy P --policy P":                                 "--policy is given twice",
		"run --limit 1/s --limit 5/min --burst 3":                   "--burst could belong to any --limit",
		"run --duration 2y":                                         "--duration",
		"run --shape wave":                                          "want wave:PERIOD",
		"run --trough 10%":                                          "add --shape",
		"run --costs 1,000":                                         "--costs",
		"run --sticky 0":                                            "--sticky is 0: want",
		"run --sticky 1 --skew 0.9":                                 "--skew contradicts --sticky",
		"run --nodes 2 --rtt 1ms,2ms,3ms":                           "3 values for 2 nodes",
		"tune":                                                      "--max-error",
		"tune --max-ops 9 --max-error 0.5":                          `--max-error: "0.5": want a percentage`,
		"chaos --seeds 0":                                           "--seeds is 0: want",
	} {
		got := loadsim(t, "", strings.NewReplacer(" P", " "+policies, " S", " "+sample).Replace(line))
		if got.status != exitFailure || got.out != "" || !strings.Contains(got.log, want) {
			t.Errorf("%s: status %d and %q, want %d and %q", line, got.status, got.log, exitFailure, want)
		}
	}
}

func TestAnExcessIsAFinding(t *testing.T) {
	if _, found := errors.AsType[findingError](checkExcess(1)); !found || checkExcess(0) != nil {
		t.Error("want a finding for an excess of 1, and none for 0")
	}
}

func TestAnInterruptEndsARun(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	for _, line := range []string{"run --duration 24h", "sweep", "chaos"} {
		var log strings.Builder
		if status := execute(ctx, strings.Fields(line), &shell{out: io.Discard, log: &log}); status != exitFailure {
			t.Errorf("%s: status %d", line, status)
		}
		contains(t, log.String(), "interrupted")
	}
}

func TestRedisGetsARealRun(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	s := scoreOf(t, "run --nodes 2 --limit 10/day --load 200 --duration 500ms --max-wait 30s", "--redis", redis.URL)
	keys := redis.Client().Keys(t.Context(), "loadsim-*").Val()
	if s.Admitted != 10 || s.Exact != 10 || s.StoreOps == 0 || len(keys) == 0 {
		t.Errorf("got %+v and the keys %q, want 10 admitted through Redis", s, keys)
	}
}

func TestChaosDescribesASingleSeed(t *testing.T) {
	t.Parallel()
	contains(t, succeed(t, "chaos --seeds 1 --seed 2"), "Seed 2: ", "1 seed from 2", "no violation")
}

func TestChaosPrintsTheCommandThatRepeatsAFailure(t *testing.T) {
	var out strings.Builder
	cmd := chaosCmd{Seeds: 5, Seed: 40}
	err := cmd.check(t.Context(), &shell{out: &out, log: io.Discard}, func(_ context.Context, seed uint64) (*sim.Trial, error) {
		if seed%4 == 0 {
			return &sim.Trial{Scenario: "a storm", Violations: []string{"too many"}}, nil
		}
		return &sim.Trial{}, nil
	})
	if !errors.Is(err, findingError("2 of 5 seeds broke the promise")) {
		t.Errorf("got %v", err)
	}
	contains(t, out.String(), "a storm", "too many", "loadsim chaos --seeds 1 --seed 40\n", "loadsim chaos --seeds 1 --seed 44\n")
}

func TestAFleetJustDeployedWaitsUntilItHasEarnedItsAllowances(t *testing.T) {
	t.Parallel()
	line := "run --keys 1000 --load 50 --duration 10s --nodes 8 --no-gossip --policy " +
		policyOf(t, "name: api, limits: [1000/s, {rate: 5M/month, algorithm: fixed-window}]")
	// A node earns its first token after three minutes.
	for flags, waits := range map[string]bool{" --uptime 0": true, " --uptime 2min": true, " --uptime 10min": false, "": false} {
		if s := scoreOf(t, line+flags); waits != (2*s.Waited > s.Requests) || s.Fallbacks+s.Excess > 0 {
			t.Errorf("%s: got %+v, want waits: %t", flags, s, waits)
		}
	}
	contains(t, succeed(t, line+" --uptime 0"), "just deployed")
	for flags, want := range map[string]string{
		"--uptime -1s":                         "uptime",
		"--uptime 300d":                        "too much to simulate",
		"--uptime 0 --redis redis://127.0.0.1": "--uptime is simulated",
	} {
		contains(t, loadsim(t, "", "run "+flags).log, want)
	}
}

func TestRedisIsSizedForNoticesToo(t *testing.T) {
	t.Parallel()
	page := tempFile(t, "run.html", "")
	got := decode[struct {
		Notices, Heartbeats int64
		StoreOps            int64   `json:"store_ops"`
		Polls               int64   `json:"redis_polls"`
		Messages            int64   `json:"redis_notice_messages"`
		Deliveries          int64   `json:"redis_notice_deliveries"`
		Mean                float64 `json:"redis_mean_ops_per_second"`
	}](t, succeed(t, "run --mode approximate --limit 5/s --keys 10 --load 200 --nodes 4 --duration 10s --json --html", page))
	if got.Messages == 0 || got.Messages > got.Notices || got.Deliveries != 4*got.Messages || got.Polls != 0 ||
		got.Mean != float64(got.StoreOps+got.Heartbeats+got.Messages+got.Deliveries)/10 {
		t.Errorf("got %+v", got)
	}
	contains(t, readFile(t, page), "messages of notices", "Wrongly denied", "simulated at other tolerances")
}

func TestAnOutageIsJudgedByTheCustomersThatItHarmed(t *testing.T) {
	t.Parallel()
	line := "run --keys 30 --load 150 --nodes 10 --sticky 1 --duration 10s --fault redis-down@2s --policy " +
		policyOf(t, "name: api, mode: approximate, limits: {rate: 20/s, burst: 40}, on_outage: share")
	contains(t, succeed(t, line), "none of the 30 keys within their limit")
	contains(t, succeed(t, line+" --no-gossip"), "30 of the 30 keys within their limit; the worst lost")

	type harm struct {
		Requests int64 `json:"wrongly_denied"`
	}
	got := decode[struct {
		harm
		Timeline struct{ Slots []harm }
	}](t, succeed(t, line+" --no-gossip --json"))
	var inOutage int64
	for _, slot := range got.Timeline.Slots[len(got.Timeline.Slots)/5:] {
		inOutage += slot.Requests
	}
	if inOutage != got.Requests || inOutage < 300 {
		t.Errorf("%d requests were wrongly denied, and the timeline has %d of them in the outage", got.Requests, inOutage)
	}
}

func TestAFleetWithoutRedisSharesALimit(t *testing.T) {
	t.Parallel()
	const line = "run --no-redis --limit 10/hour --nodes 3 --load 20 --duration 5s"
	if s := scoreOf(t, line); s.Admitted != 10 || s.Fallbacks > 0 {
		t.Errorf("got %+v, want 10 admitted", s)
	}
	contains(t, succeed(t, line), "no Redis", "messages between nodes")
	for line, want := range map[string]string{
		line + " --no-gossip":                          "no way to share a limit",
		line + " --fault redis-down@1s":                "has no Redis",
		line + " --redis redis://127.0.0.1:1":          "--no-redis is simulated",
		"tune --no-redis --max-error 1% --max-ops 100": "no load on Redis",
	} {
		contains(t, loadsim(t, "", line).log, want)
	}
}
