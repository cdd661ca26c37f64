package node_test

import (
	"strconv"
	"testing"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// BenchmarkAllow is a decision without Redis, for one hot key and for many quiet ones.
func BenchmarkAllow(b *testing.B) {
	keys := make([]string, 1024)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	for _, c := range []struct {
		name, limits string
		mask         int
	}{
		{"one tier, hot", "1e9/s", 0}, {"one tier, quiet", "1e9/s", len(keys) - 1},
		{"two tiers, hot", "[1e9/s, 1e12/month]", 0}, {"two tiers, quiet", "[1e9/s, 1e12/month]", len(keys) - 1},
	} {
		b.Run(c.name, func(b *testing.B) {
			p, err := policy.Parse([]byte("rules: [{name: r, limits: " + c.limits + "}]"))
			if err != nil {
				b.Fatal(err)
			}
			n, err := node.New(node.Config{Policy: p})
			if err != nil {
				b.Fatal(err)
			}
			defer n.Close()
			rule, _ := n.Rule("r")
			ctx := b.Context()
			b.ResetTimer()
			for i := range b.N {
				if d := rule.Allow(ctx, keys[i&c.mask]); !d.Allowed {
					b.Fatal(d.Reason)
				}
			}
		})
	}
}
