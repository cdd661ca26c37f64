package localbucket

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// The index grows, churns and shrinks beside a map, while readers look for keys
// that are always there.
func TestIndexAgreesWithAMap(t *testing.T) {
	var x index
	x.init()
	steady := []*Bucket{newBucket(""), newBucket("a"), newBucket(strings.Repeat("long", 20))}
	for _, b := range steady {
		x.add(b)
	}
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for i := 0; !done.Load(); i++ {
			if b := steady[i%len(steady)]; x.find(b.key) != b {
				t.Errorf("key %q went missing", b.key)
				return
			}
		}
	})
	defer reader.Wait()
	defer done.Store(true)

	const keys = 3000
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]*Bucket{}
	for _, presence := range []float64{0.9, 0.5, 0, 0.85, 0} {
		for range 15 * keys {
			n := random.IntN(keys)
			key := strconv.Itoa(n) + strings.Repeat("-", n%60)
			b := model[key]
			if got := x.find(key); got != b {
				t.Fatalf("find(%q) = %p, want %p", key, got, b)
			}
			if wanted := random.Float64() < presence; wanted && b == nil {
				model[key] = newBucket(key)
				x.add(model[key])
			} else if !wanted && b != nil {
				delete(model, key)
				x.remove(b)
			}
		}
	}
	groups := *x.groups.Load()
	if len(groups) > 16 {
		t.Errorf("%d groups are left for %d keys", len(groups), x.size)
	}
}
