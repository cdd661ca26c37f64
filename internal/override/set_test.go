package override

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/keymap"
)

func TestSetAgreesWithAPlainMapThroughChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	address := func() string {
		if random.IntN(2) == 0 {
			return fmt.Sprintf("10.%d.%d.%d", random.IntN(3), random.IntN(4), random.IntN(256))
		}
		return fmt.Sprintf("2001:db8:%x::%x", 1+random.IntN(3), 1+random.IntN(300))
	}
	set, model := NewSet[int](), map[string]int{}
	for step := range 6000 {
		text := address()
		target := Target{ID: NewID(text)}
		if addr := netip.MustParseAddr(text); random.IntN(4) == 0 {
			target.Network = netip.PrefixFrom(addr, random.IntN(addr.BitLen())).Masked()
			text = target.Network.String()
		}
		if random.IntN(2) == 0 {
			set.Remove(target)
			delete(model, text)
		} else {
			set.Put(target, step)
			model[text] = step
		}
		if step%100 != 0 {
			continue
		}
		reference := keymap.New(model, true)
		for i := range 200 {
			key := []string{address(), address(), address(), "2001:db8:1::/64", "10.1.0.0/16", "10.01.0.1", "10.0.0.256", "10.0.0", "org_1"}[i%9]
			want, found := reference.Get(key)
			if got := set.Find(key, true, true); (got != nil) != found || found && *got != want {
				t.Fatalf("step %d: Find(%q) = %v, want %d, %v", step, key, got, want, found)
			}
		}
	}
}

func TestOverridesComeBeforeBans(t *testing.T) {
	const key = "192.0.2.1"
	set := NewSet[string]()
	for _, c := range []struct {
		name   string
		target Target
	}{
		{"ban", Target{ID: NewID(key), Ban: true}},
		{"network", Target{Network: netip.MustParsePrefix("192.0.2.0/24")}},
		{"key", Target{ID: NewID(key)}},
	} {
		set.Put(c.target, c.name)
		if got := set.Find(key, true, true); got == nil || *got != c.name {
			t.Errorf("the %s does not win", c.name)
		}
		if found := set.Find(key, false, false) != nil; found != (c.name == "key") {
			t.Errorf("after the %s, without networks and bans: found = %v", c.name, found)
		}
	}
}

func TestKeysWithOneFingerprintStayApart(t *testing.T) {
	seen := map[uint32]string{}
	var first, second string
	for i := 0; first == ""; i++ {
		second = fmt.Sprint("key-", i)
		first, seen[fingerprint(second)] = seen[fingerprint(second)], second
	}
	set := NewSet[int]()
	set.Put(Target{ID: NewID(first)}, 1)
	for range 2 { // before and after the entry is confirmed
		if set.Find(second, false, false) != nil || set.Find(first, false, false) == nil {
			t.Errorf("%s is taken for %s", second, first)
		}
	}
	for i := range 1000 {
		id := NewID(first)
		id[0], id[1] = byte(i), byte(i>>8)
		set.Put(Target{ID: id, Ban: true}, i)
	}
	if n := set.bans.chainLength(fingerprint(first)); n != maxBanChain {
		t.Errorf("a chain of %d bans, want %d", n, maxBanChain)
	}
}

func TestEntryIsFoundWhileTheTableChanges(t *testing.T) {
	set, steady := NewSet[int](), Target{ID: NewID("steady")}
	set.Put(steady, 0)
	var done atomic.Bool
	var reader sync.WaitGroup
	reader.Go(func() {
		for !done.Load() {
			if set.Find("steady", false, false) == nil {
				t.Error("the entry went missing")
				return
			}
		}
	})
	for i := range 20_000 {
		set.Put(Target{ID: NewID(fmt.Sprint(i))}, i)
		set.Remove(Target{ID: NewID(fmt.Sprint(i / 2))})
		set.Put(steady, i)
	}
	done.Store(true)
	reader.Wait()
}

// The first 12 bytes are those of: printf '\0org_1042' | sha256sum
func TestIDsKeepTheirStoredForm(t *testing.T) {
	if got := NewID("org_1042").String(); got != "c58a65dd5bf9be0048804053b187d92a" {
		t.Errorf("the ID is %s", got)
	}
}
