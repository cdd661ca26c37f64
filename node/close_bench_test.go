package node_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// BenchmarkCloseWithManyQuotas times Close on a node that has served 400,000 keys, at 10,000 a
// second, and the first 45,000 of them again just before. The export must then have every request.
func BenchmarkCloseWithManyQuotas(b *testing.B) {
	const keys, again, perSecond = 400_000, 45_000, 10_000
	p, err := policy.Parse([]byte("rules: [{name: r, mode: approximate, limits: [20/s, {rate: 100k/month, algorithm: fixed-window}]}]"))
	if err != nil {
		b.Fatal(err)
	}
	client := testenv.StartRedis(b).Client()
	start := func() (*node.Node, *node.Rule) {
		n, err := node.New(node.Config{Policy: p, Redis: client})
		if err != nil {
			b.Fatal(err)
		}
		rule, _ := n.Rule("r")
		return n, rule
	}
	var served, exported int64
	for b.Loop() {
		b.StopTimer()
		n, rule := start()
		for i, began := 0, time.Now(); i < keys+again; i++ {
			time.Sleep(time.Duration(min(i, keys))*time.Second/perSecond - time.Since(began))
			if rule.Allow(b.Context(), strconv.Itoa(i%keys)).Allowed {
				served++
			}
		}
		b.StartTimer()
		if err := n.Close(); err != nil {
			b.Fatal(err)
		}
	}
	n, rule := start()
	defer n.Close()
	for row, err := range rule.ListUsage(b.Context(), node.CurrentPeriod) {
		if err != nil {
			b.Fatal(err)
		}
		exported += row.Used
	}
	if exported != served {
		b.Errorf("the export has %d of %d requests", exported, served)
	}
}
