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
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const proxyPolicy = `rules:
  - name: api
    match: {path: %s}
    key: header:X-API-Key
    limits: [{rate: 1000000/s}]
`

func (b *bench) proxy() error {
	seconds := max(int(b.span(5).Seconds()), 1)
	b.heading("As a proxy", "`weir serve` in front of a server that answers \"ok\", under `wrk -t1 -c32 -d%ds`. All share the cores. "+
		"The difference is near the noise, so this table has %d rounds, and the last column is the median of their ratios.", seconds, 4*b.Rounds)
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
	rates, err := interleave(4*b.Rounds, 2, func(i int) (float64, error) { return b.proxyTurn(dir, upstream.URL, i == 1, seconds) })
	if err != nil {
		return err
	}
	var ratios []float64
	for round, none := range rates[0] {
		ratios = append(ratios, rates[1][round]/none)
	}
	kept := median(ratios)
	b.atLeast("Proxy: throughput with one rule over none", 100*kept, 90, "%")
	return b.table(row{"Policy", "Requests/s", "Throughput kept"}, []row{
		{"no rule matches", figure(median(rates[0])), ""}, {"one rule matches", figure(median(rates[1])), percent(kept)},
	})
}

func (b *bench) proxyTurn(dir, upstream string, matches bool, seconds int) (float64, error) {
	file, path := filepath.Join(dir, "policy.yaml"), "/elsewhere/"
	if matches {
		path = "/v1/"
	}
	listen, err1 := freeAddr()
	admin, err2 := freeAddr()
	if err := errors.Join(err1, err2, os.WriteFile(file, fmt.Appendf(nil, proxyPolicy, path), 0o600)); err != nil {
		return 0, err
	}
	server := exec.Command(filepath.Join(dir, "weir"), "serve", "--policy", file, "--listen", listen, "--admin", admin,
		"--upstream", upstream, "--redis", "redis://"+b.store.Options().Addr, "--max-wait", b.MaxWait.String())
	if err := server.Start(); err != nil {
		return 0, err
	}
	defer b.store.FlushAll(context.Background())
	defer kill(server)
	if err := errors.Join(awaitListener(listen), awaitListener(admin)); err != nil {
		return 0, err
	}
	out, err := exec.Command("wrk", "-t1", "-c32", fmt.Sprintf("-d%ds", seconds), "-H", "X-API-Key: "+hotKey, "http://"+listen+"/v1/items").Output()
	if err != nil {
		return 0, fmt.Errorf("wrk: %w", err)
	}
	metrics, err := get("http://" + admin + "/metrics")
	if err != nil {
		return 0, err
	}
	summary := string(out)
	requests := sumOf(`(\d+) requests in`, summary)
	decisions := sumOf(`weir_decisions_total\{.*\} (\S+)`, metrics)
	fallbacks := sumOf(`weir_decisions_total\{.*"fallback".*\} (\S+)`, metrics)
	b.require(requests > 0 && !strings.Contains(summary, "Non-2xx") && !strings.Contains(summary, "errors"), "wrk saw failures: %s", summary)
	b.require(matches == (decisions >= requests), "%.0f decisions for %.0f requests, with a rule for %s", decisions, requests, path)
	b.require(fallbacks <= negligible*requests, "%.0f fallbacks in %.0f requests", fallbacks, requests)
	return sumOf(`Requests/sec:\s+(\S+)`, summary), nil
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
