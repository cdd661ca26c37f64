package fleettest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/gossip"
	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

const (
	// nodeProcessEnv holds a Redis address, and turns the test binary into a node.
	nodeProcessEnv = "WEIR_TEST_NODE_PROCESS"

	processRate, processBurst, processTolerance = 100, 100, 0.05
	// Each process alone overloads the limit.
	processLoad = 150
)

func processRules() []string {
	return []string{
		fmt.Sprintf("{name: bucket, limits: [{rate: %d/s, burst: %d}], tolerance: %g%%}", processRate, processBurst, 100*processTolerance),
		ExactRule("api", "{rate: 10/day, burst: 10000}"),
	}
}

// A report is one line from a node's process.
type report struct {
	Admission *admission
	Status    *node.Status
}

// An admission was decided at some instant from Began to Ended.
type admission struct {
	Began, Ended time.Time
	Fallback     bool
}

// runNodeProcess makes a reservation that it never settles, and then offers
// itself requests until it is killed.
func runNodeProcess(redisAddr string) error {
	p, err := policy.Parse([]byte("rules: [" + strings.Join(processRules(), ", ") + "]"))
	if err != nil {
		return err
	}
	n, err := node.New(node.Config{
		Policy: p, Redis: redis.NewClient(&redis.Options{Addr: redisAddr}), MaxWait: time.Second,
		Gossip: &gossip.Config{Bind: "127.0.0.1:0"},
	})
	if err != nil {
		return err
	}
	bucket, bucketErr := n.Rule("bucket")
	api, apiErr := n.Rule("api")
	if err := errors.Join(bucketErr, apiErr); err != nil {
		return err
	}
	for n.Status().Mode != node.ModeConnected {
		time.Sleep(10 * time.Millisecond)
	}
	ctx, out := context.Background(), json.NewEncoder(os.Stdout)
	api.Reserve(ctx, n.Status().Name, 4000)
	requests, statuses := time.Tick(time.Second/processLoad), time.Tick(100*time.Millisecond)
	for err == nil {
		select {
		case <-statuses:
			err = out.Encode(report{Status: new(n.Status())})
		case <-requests:
			began := time.Now()
			if d := bucket.Allow(ctx, Customer); d.Allowed {
				err = out.Encode(report{Admission: &admission{began, time.Now(), d.Fallback}})
			}
		}
	}
	return err
}

// A processFleet is nodes in processes of their own, and all that they have admitted.
type processFleet struct {
	t *testing.T

	mu         sync.Mutex
	admissions []admission
	statuses   map[*testenv.Process]node.Status
}

func (f *processFleet) start(redisAddr string) *testenv.Process {
	f.t.Helper()
	binary, err := os.Executable()
	Must(f.t, err)
	lines, stdout := io.Pipe()
	cmd := exec.Command(binary)
	cmd.Env, cmd.Stdout = append(os.Environ(), nodeProcessEnv+"="+redisAddr), stdout
	f.t.Cleanup(func() { _ = stdout.Close() })
	process := testenv.StartProcess(f.t, cmd)
	f.t.Cleanup(func() {
		if log := process.Output(); f.t.Failed() || strings.Contains(log, "DATA RACE") {
			f.t.Errorf("%+v\n%s", f.status(process), log)
		}
	})
	go f.follow(process, json.NewDecoder(lines))
	return process
}

func (f *processFleet) follow(process *testenv.Process, lines *json.Decoder) {
	for r := (report{}); lines.Decode(&r) == nil; r = (report{}) {
		f.mu.Lock()
		if r.Status != nil {
			f.statuses[process] = *r.Status
		} else {
			f.admissions = append(f.admissions, *r.Admission)
		}
		f.mu.Unlock()
	}
}

func (f *processFleet) status(process *testenv.Process) node.Status {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.statuses[process]
}

// await waits until the processes are in a mode, and count only each other.
func (f *processFleet) await(mode node.Mode, processes []*testenv.Process) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("a fleet of %d, %s", len(processes), mode), func() bool {
		return !slices.ContainsFunc(processes, func(p *testenv.Process) bool {
			s := f.status(p)
			return s.Mode != mode || s.Nodes != len(processes) || len(s.Peers) != len(processes)-1
		})
	})
}

// since returns the admissions that began after an instant, in the order of their ends.
func (f *processFleet) since(from time.Time) []admission {
	f.mu.Lock()
	defer f.mu.Unlock()
	found := slices.DeleteFunc(slices.Clone(f.admissions), func(a admission) bool { return a.Began.Before(from) })
	slices.SortFunc(found, func(a, b admission) int { return a.Ended.Compare(b.Ended) })
	return found
}

// awaitFullRate waits for two seconds in which the fleet admits most of the limit.
func (f *processFleet) awaitFullRate(when string) {
	f.t.Helper()
	const length = 2 * time.Second
	began := time.Now()
	Within(f.t, 2*length, "the limit's rate "+when, func() bool {
		from := time.Now().Add(-length)
		return from.After(began) && float64(len(f.since(from))) >= 0.85*processRate*length.Seconds()
	})
}

// audit holds the guarantee over every stretch of time since an instant.
func (f *processFleet) audit(from time.Time) {
	f.t.Helper()
	var began, ended []float64
	for _, a := range f.since(from) {
		if !a.Fallback {
			began, ended = append(began, a.Began.Sub(from).Seconds()), append(ended, a.Ended.Sub(from).Seconds())
		}
	}
	if len(began) < processBurst {
		f.t.Errorf("only %d admissions rest on Redis", len(began))
	}
	for _, start := range began {
		count := 0.0
		for i, end := range ended {
			if began[i] < start {
				continue
			}
			if count++; count > (1+processTolerance)*(processBurst+processRate*(end-start)) {
				f.t.Fatalf("%v admitted from %.3f s to %.3f s", count, start, end)
			}
		}
	}
}

func startProcessFleet(t *testing.T, size int, redisAddr string) (*processFleet, []*testenv.Process) {
	t.Helper()
	f := &processFleet{t: t, statuses: make(map[*testenv.Process]node.Status)}
	var processes []*testenv.Process
	for range size {
		processes = append(processes, f.start(redisAddr))
	}
	f.await(node.ModeConnected, processes)
	return f, processes
}

func TestProcessesKeepTheBoundThroughKillsPausesAndLostReplies(t *testing.T) {
	t.Parallel()
	server, began := testenv.StartRedis(t), time.Now()
	proxy := testenv.StartProxy(t, server.Addr)
	proxy.Delay(2 * time.Millisecond)
	f, processes := startProcessFleet(t, 4, proxy.Addr)

	killed := f.status(processes[3]).Name
	processes[3].Kill()
	processes[2].Pause()
	f.awaitFullRate("with one node killed and one paused")
	f.await(node.ModeConnected, processes[:2])
	processes[2].Resume()
	f.await(node.ModeConnected, processes[:3])

	proxy.SwallowReplies()
	f.await(node.ModeDegraded, processes[:3])
	proxy.Heal()
	f.await(node.ModeConnected, processes[:3])
	f.awaitFullRate("after the lost replies")
	f.audit(began)

	// The killed node's reservation stays charged, once.
	StartMember(t, node.Config{Policy: PolicyOf(t, processRules()...), MaxWait: Slack}, DialAddr(server.Addr)).AwaitUsed(killed, 4000)
}

func TestProcessesKeepLimitingThroughAStoppedRedisAndADeath(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	f, processes := startProcessFleet(t, 3, testenv.StartProxy(t, server.Addr).Addr)

	stopped := time.Now()
	server.Stop()
	f.await(node.ModeDegraded, processes)
	f.awaitFullRate("without Redis")
	processes[2].Kill()
	f.await(node.ModeDegraded, processes[:2])
	f.awaitFullRate("once the survivors have taken over")
	outage := Tally{Admitted: len(f.since(stopped)), Elapsed: time.Since(stopped)}
	outage.WantBetween(t, 0, 2*processBurst+3+1.05*outage.Refill(processRate))

	server.Restart()
	f.await(node.ModeConnected, processes[:2])
	back := time.Now()
	f.awaitFullRate("after Redis's return")
	f.audit(back)
}
