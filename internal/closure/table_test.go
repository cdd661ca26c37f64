package closure

import (
	"math/rand/v2"
	"testing"
)

func TestTableAgreesWithAMapAsItGrowsAndShrinks(t *testing.T) {
	const keys = 2000
	random, model, table := rand.New(rand.NewPCG(1, 2)), map[Prefix]micros{}, &NewSet(7).table
	prefixes := make([]Prefix, keys)
	for i := range prefixes {
		prefixes[i] = Prefix(random.Uint32())
	}
	for _, presence := range []float64{0.9, 0.3, 0} {
		for range 20 * keys {
			prefix := prefixes[random.IntN(keys)]
			got := table.Get(prefix)
			if at, present := model[prefix]; present != (got != nil) || (present && (got.At != at || !table.Unchanged(prefix, got))) {
				t.Fatalf("prefix %d has %+v; want one from %d, or none for 0", prefix, got, at)
			}
			if random.Float64() < presence {
				model[prefix]++
				table.put(&Closure{Notice: Notice{Key: keyOf(int(prefix)), At: model[prefix]}})
			} else if got != nil {
				delete(model, prefix)
				table.remove(prefix)
			}
			if got != nil && table.Unchanged(prefix, got) {
				t.Fatalf("the closure of prefix %d is said to be unchanged", prefix)
			}
		}
	}
	if slots := len(*table.slots.Load()); len(model) > 0 || slots > 8*sparseness {
		t.Errorf("%d closures are left, in %d slots", len(model), slots)
	}
}
