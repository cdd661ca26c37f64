package main

import (
	"fmt"
	"math"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

// This test is not parallel, so that it has as much of the machine as it can get.
func TestFleetUnderLoad(t *testing.T) {
	wrk := testenv.Need(t, "wrk")
	redis := testenv.StartRedis(t)
	policyFile := tempFile(t, "limits.yaml", "rules: [{name: api, key: global, limits: 1000/s, tolerance: 0}]")
	var fleet []instance
	for range 3 {
		fleet = append(fleet, serve(t, policyFile, "--redis", redis.URL, "--max-wait", "500ms", "--gossip", testenv.FreeAddr(t)))
	}
	for _, w := range fleet {
		testenv.Eventually(t, "the nodes to find each other", func() bool {
			s := decode[node.Status](t, fetch(t, "GET", "http://"+w.admin+"/status").body)
			return s.Mode == node.ModeConnected && s.Nodes == 3 && len(s.Peers) == 2
		})
	}
	prometheus := startPrometheus(t, fleet)
	total := load(t, wrk, fleet, 32, 8, 2)

	t.Run("admits what the limit allows", func(t *testing.T) {
		seconds := total.Last - total.First
		allowed := 1000 + 1000*seconds // a full bucket, and its refill
		part, offered := float64(total.Admitted)/allowed, float64(total.Admitted+total.Refused)/seconds
		t.Logf("admitted %d of the %.0f allowed in %.2f s (%.2f%%), with %.0f/s offered", total.Admitted, allowed, seconds, 100*part, offered)
		if part < 0.97 || part > 1 {
			t.Error("want 97% to 100%")
		}
		if offered < 2000 {
			t.Error("the load was not a multiple of the limit")
		}
	})
	t.Run("answers the rest with a well-formed 429", func(t *testing.T) {
		if total.Faulty > 0 {
			t.Errorf("%d answers were neither 200 nor a well-formed 429", total.Faulty)
		}
	})
	t.Run("fills the dashboard", func(t *testing.T) {
		for _, query := range dashboardQueries(t) {
			if values := prometheus.values(t, query); len(values) == 0 || strings.Contains(fmt.Sprint(values), "NaN") {
				t.Errorf("%s returns %v", query, values)
			}
		}
	})
	t.Run("exports every metric that the alerts and the manual name", func(t *testing.T) {
		exported := metricNames(fetch(t, "GET", "http://"+fleet[0].admin+"/metrics").body)
		manual := metricNames(shipped(t, "docs/metrics.md"))
		for name := range metricNames(shipped(t, "deploy/alerts.yaml") + shipped(t, "docs/metrics.md")) {
			if !exported[name] {
				t.Errorf("%s is not exported", name)
			}
		}
		for name := range exported {
			if !manual[name] {
				t.Errorf("%s is not in the manual", name)
			}
		}
	})
}

// A tally is what testdata/tally.lua prints.
type tally struct {
	Admitted, Refused, Faulty int
	First, Last               float64
}

// load runs wrk on all nodes at once, each with its own number of connections.
func load(t *testing.T, wrk string, fleet []instance, connections ...int) tally {
	t.Helper()
	var loaders []*testenv.Process
	for i, w := range fleet {
		loaders = append(loaders, testenv.StartProcess(t, exec.Command(wrk,
			"-t1", fmt.Sprint("-c", connections[i]), "-d10s", "--timeout", "10s", "-s", "testdata/tally.lua", "http://"+w.listen)))
	}
	total := tally{First: math.Inf(1)}
	for _, loader := range loaders {
		testenv.Eventually(t, "wrk to finish", loader.Exited)
		output := strings.TrimSpace(loader.Output())
		one := decode[tally](t, output[strings.LastIndex(output, "\n")+1:])
		if one.Faulty > 0 {
			t.Log(output)
		}
		total = tally{
			total.Admitted + one.Admitted, total.Refused + one.Refused, total.Faulty + one.Faulty,
			min(total.First, one.First), max(total.Last, one.Last),
		}
	}
	return total
}

// prometheusAddr is where a real Prometheus listens.
type prometheusAddr string

func startPrometheus(t *testing.T, fleet []instance) prometheusAddr {
	t.Helper()
	config := fmt.Sprintf("scrape_configs: [{job_name: weir, scrape_interval: 1s, static_configs: [{targets: [%q, %q, %q]}]}]",
		fleet[0].admin, fleet[1].admin, fleet[2].admin)
	addr := testenv.FreeAddr(t)
	start(t, exec.Command(testenv.Need(t, "prometheus"), "--web.listen-address", addr,
		"--config.file", tempFile(t, "prometheus.yaml", config), "--storage.tsdb.path", t.TempDir()), addr)
	p := prometheusAddr(addr)
	testenv.Eventually(t, "the first scrapes", func() bool {
		return fetch(t, "GET", "http://"+addr+"/-/ready").status == http.StatusOK && len(p.values(t, "up == 1")) == len(fleet)
	})
	return p
}

func (p prometheusAddr) values(t *testing.T, query string) (values []any) {
	t.Helper()
	got := fetch(t, "GET", "http://"+string(p)+"/api/v1/query?query="+url.QueryEscape(query))
	if got.status != http.StatusOK {
		t.Fatalf("%s: %s", query, got.body)
	}
	type series struct{ Value [2]any }
	for _, s := range decode[struct{ Data struct{ Result []series } }](t, got.body).Data.Result {
		values = append(values, s.Value[1])
	}
	return values
}

// dashboardQueries returns the panels' queries, with Grafana's variables filled in.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	type panel struct {
		Type, Title string
		Targets     []struct{ Expr string }
	}
	dashboard := shipped(t, "deploy/dashboard.json", "$fleet", "weir", "$__rate_interval", "5m")
	for _, p := range decode[struct{ Panels []panel }](t, dashboard).Panels {
		if len(p.Targets) == 0 && p.Type != "row" {
			t.Errorf("the panel %q has no query", p.Title)
		}
		for _, target := range p.Targets {
			queries = append(queries, target.Expr)
		}
	}
	if len(queries) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return queries
}
