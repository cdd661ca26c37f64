package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"

	"github.com/shirou/gopsutil/v4/process"
)

// roomyRate is a limit that no proxy reaches.
const roomyRate = 1_000_000

// A proxyTurn is what one proxy did under one run of wrk.
type proxyTurn struct{ requests, rate, cpuMicros float64 }

func (b *bench) proxy() error {
	seconds := max(int(b.span(5).Seconds()), 1)
	b.heading("As a proxy", "Each proxy in front of a server that answers \"ok\", under `wrk -t1 -c32 -d%ds` with one key. All share the cores. "+
		"A rule's cost is near the noise, so this table has %d rounds, and a ratio is the median of each round's own.", seconds, 4*b.Rounds)
	dir, err := os.MkdirTemp("", "weir-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if out, err := exec.Command("go", "build", "-C", "..", "-o", dir, "./cmd/weir").CombinedOutput(); err != nil {
		return fmt.Errorf("building weir: %w: %s", err, out)
	}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }))
	defer upstream.Close()
	defer b.store.FlushAll(context.Background())
	var proxies []*runningProxy // each kind without its rule, and then with it
	for _, kind := range b.proxyKinds() {
		setup := proxySetup{dir: dir, upstream: upstream.Listener.Addr().String()}
		if err := b.requireDenials(kind, setup); err != nil {
			return err
		}
		for _, setup.rate = range []int{0, roomyRate} {
			p, err := kind.start(setup)
			if err != nil {
				return err
			}
			defer kill(p.server)
			proxies = append(proxies, p)
		}
	}
	turns, err := interleave(4*b.Rounds, len(proxies), func(i int) (proxyTurn, error) { return b.loadProxy(proxies[i], seconds) })
	if err != nil {
		return err
	}
	return b.reportProxies(proxies, turns)
}

func (b *bench) reportProxies(proxies []*runningProxy, turns [][]proxyTurn) error {
	var rows []row
	for i := 0; i < len(proxies); i += 2 {
		noRate, rate, kept := compareTurns(turns[i], turns[i+1], func(t proxyTurn) float64 { return t.rate })
		noCPU, cpu, more := compareTurns(turns[i], turns[i+1], func(t proxyTurn) float64 { return t.cpuMicros })
		rows = append(rows, row{proxies[i].name, figure(noRate), figure(rate), percent(kept), figure(noCPU), figure(cpu), figure(more) + "×"})
		if proxies[i].name != weirServe {
			continue
		}
		b.atLeast("Proxy: throughput with one rule over none", 100*kept, 92, "%")
		if err := errors.Join(b.requireDecisions(proxies[i], turns[i]), b.requireDecisions(proxies[i+1], turns[i+1])); err != nil {
			return err
		}
	}
	return b.table(row{"Proxy", "Requests/s, no rule", "One rule", "Kept", "CPU µs a request, no rule", "One rule", "Ratio"}, rows)
}

// compareTurns returns the medians of a measure without the rule and with it, and of their ratio in each round.
func compareTurns(without, with []proxyTurn, measure func(proxyTurn) float64) (before, after, ratio float64) {
	var befores, afters, ratios []float64
	for round := range without {
		x, y := measure(without[round]), measure(with[round])
		befores, afters, ratios = append(befores, x), append(afters, y), append(ratios, y/x)
	}
	return median(befores), median(afters), median(ratios)
}

func (b *bench) loadProxy(p *runningProxy, seconds int) (proxyTurn, error) {
	server := process.Process{Pid: int32(p.server.Process.Pid)}
	before, err1 := server.Times()
	out, err2 := exec.Command("wrk", "-t1", "-c32", fmt.Sprintf("-d%ds", seconds), "-H", "X-API-Key: "+hotKey, p.url()).Output()
	after, err3 := server.Times()
	if err := errors.Join(err1, err2, err3); err != nil {
		return proxyTurn{}, fmt.Errorf("%s under wrk: %w", p.name, err)
	}
	summary, cpu := string(out), after.User+after.System-before.User-before.System
	requests := sumOf(`(\d+) requests in`, summary)
	b.require(requests > 0 && !strings.Contains(summary, "Non-2xx") && !strings.Contains(summary, "errors"), "wrk saw failures of %s: %s", p.name, summary)
	return proxyTurn{requests, sumOf(`Requests/sec:\s+(\S+)`, summary), 1e6 * cpu / requests}, nil
}

// requireDenials checks that a proxy's rule is in force, by giving it a limit of 1/s.
func (b *bench) requireDenials(kind proxyKind, setup proxySetup) error {
	setup.rate = 1
	p, err := kind.start(setup)
	if err != nil {
		return err
	}
	defer kill(p.server)
	request, err := http.NewRequest(http.MethodGet, p.url(), nil)
	if err != nil {
		return err
	}
	request.Header.Set("X-API-Key", hotKey)
	return await("a denial from "+p.name, func() bool {
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusTooManyRequests
	})
}

// requireDecisions checks that weir serve decided each request if it had a rule, and with Redis.
func (b *bench) requireDecisions(p *runningProxy, turns []proxyTurn) error {
	metrics, err := get("http://" + p.admin + "/metrics")
	var requests float64
	for _, turn := range turns {
		requests += turn.requests
	}
	decisions := sumOf(`weir_decisions_total\{.*\} (\S+)`, metrics)
	fallbacks := sumOf(`weir_decisions_total\{.*"fallback".*\} (\S+)`, metrics)
	b.require((p.rate > 0) == (decisions >= requests), "%.0f decisions for %.0f requests, with a rate of %d", decisions, requests, p.rate)
	b.require(fallbacks <= negligible*requests, "%.0f fallbacks in %.0f requests", fallbacks, requests)
	return err
}

func get(url string) (string, error) {
	response, err := http.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// sumOf adds up the numbers that a pattern's group captures.
func sumOf(pattern, text string) (sum float64) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		n, _ := strconv.ParseFloat(match[1], 64)
		sum += n
	}
	return sum
}
