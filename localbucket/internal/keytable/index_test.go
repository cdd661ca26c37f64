package keytable

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

type entry struct{ key Key }

// The index grows, churns and shrinks beside a map, while a reader looks for keys
// that are always there.
func TestIndexAgreesWithAMap(t *testing.T) {
	x := NewIndex[entry]()
	steady := []*entry{NewEntry[entry](""), NewEntry[entry]("a"), NewEntry[entry](strings.Repeat("long", 80))}
	for _, e := range steady {
		x.Add(e)
	}
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for i := 0; !done.Load(); i++ {
			if e := steady[i%len(steady)]; x.Find(e.key.String()) != e {
				t.Errorf("key %q went missing", &e.key)
				return
			}
		}
	})
	defer reader.Wait()
	defer done.Store(true)

	const keys = 3000
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]*entry{}
	for _, presence := range []float64{0.9, 0.5, 0, 0.85, 0} {
		for range 15 * keys {
			n := random.IntN(keys)
			key := strconv.Itoa(n) + strings.Repeat("-", n%60)
			e := model[key]
			if got := x.Find(key); got != e {
				t.Fatalf("Find(%q) = %p, want %p", key, got, e)
			}
			if wanted := random.Float64() < presence; wanted && e == nil {
				model[key] = NewEntry[entry](key)
				x.Add(model[key])
			} else if !wanted && e != nil {
				delete(model, key)
				x.Remove(e)
			}
		}
	}
	if depth := x.segmentOf(0).depth; depth > 0 {
		t.Errorf("%d keys are left in segments of depth %d", len(steady), depth)
	}
}

func TestTheRingsHandVisitsEveryEntryThatIsLeft(t *testing.T) {
	var r Ring[entry]
	for i := range 3*chunkSize + 5 {
		r.Add(NewEntry[entry](strconv.Itoa(i)))
	}
	removed := map[*entry]bool{}
	for r.Len() > chunkSize {
		i, _ := r.Next()
		removed[r.At(i)] = true
		r.Remove(i)
	}
	seen := map[*entry]bool{}
	for range r.Len() {
		i, _ := r.Next()
		if seen[r.At(i)] = true; removed[r.At(i)] {
			t.Fatalf("%q was removed", &r.At(i).key)
		}
	}
	if len(seen) != chunkSize {
		t.Errorf("one round met %d entries of %d", len(seen), chunkSize)
	}
}
