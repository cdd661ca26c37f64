package syncer

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

var twinSeeds = flag.Uint64("twin.seeds", 40, "how many workloads the script and the Go ledger are compared on")

func TestScriptAnswersAsTheGoLedgerDoes(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	reached := map[string]int{"record's last instant": 0, "threshold": 0, "previous period": 0, "current period": 0}
	for name := range situations(&allocation.Sync{}, &allocation.Result{}) {
		reached[name] = 0
	}
	for seed := range *twinSeeds {
		check(t, client.FlushAll(t.Context()).Err())
		compareTwins(t, client, seed, reached)
	}
	for name, times := range reached {
		if times < 10 {
			t.Errorf("the workloads reached %q only %d times", name, times)
		}
	}
	t.Log(reached)
}

func compareTwins(t *testing.T, client *redis.Client, seed uint64, reached map[string]int) {
	w, s, ledger := newWorkload(t, seed), newSyncer(t, client), new(allocation.Ledger)
	s.fakeNow = func() allocation.Micros { return w.now }
	latest := w.now
	for step := range 300 {
		next := w.nextInstant()
		if !w.calm && w.oneIn(25) {
			if end := expiryOf(t, client, s, pick(w, w.keys...).id); end > w.now && end < w.now+100*24*hour {
				next = end - pick[allocation.Micros](w, 0, 1)
				reached["record's last instant"]++
			}
		}
		if next < w.now {
			dropExpired(t, client, s, ledger, w)
		}
		if max(next-w.now, w.now-next) > hour { // receipts expire by Redis's own clock, which does not jump
			w.sent = slices.DeleteFunc(w.sent, func(b *allocation.Batch) bool { return b.Receipt != 0 })
		}
		w.now = next
		b := w.batch()
		got, want := mustExchange(t, s, b), ledger.Apply(b, w.now)
		if got.Membership.Peers = nil; !reflect.DeepEqual(got.Membership, want.Membership) {
			t.Fatalf("seed %d, step %d: Lua gave %+v, Go %+v", seed, step, got.Membership, want.Membership)
		}
		for i := range want.Results {
			if !sameResult(got.Results[i], want.Results[i]) {
				t.Fatalf("seed %d, step %d:\nsync %s\nLua  %s\nGo   %s", seed, step, show(b.Syncs[i]), show(got.Results[i]), show(want.Results[i]))
			}
			for name, is := range situations(&b.Syncs[i], &want.Results[i]) {
				if is {
					reached[name]++
				}
			}
		}
		w.learn(b, want)
		compareCrossings(t, client, s, ledger, w, reached)
		if latest = max(latest, w.now); w.now == latest && step%30 == 29 { // an index is pruned by the latest instant
			compareListings(t, s, ledger, w, reached)
		}
	}
	kept := dropExpired(t, client, s, ledger, w)
	if records := ledger.Len(); kept != records {
		t.Fatalf("seed %d: Redis keeps %d records, Go %d", seed, kept, records)
	}
}

// compareCrossings empties the queues of both twins.
func compareCrossings(t *testing.T, client *redis.Client, s *Syncer, ledger *allocation.Ledger, w *workload, reached map[string]int) {
	want := ledger.TakeCrossings()
	if len(want) == 0 && !w.oneIn(20) {
		return
	}
	var got []allocation.Crossing
	for _, key := range w.keys {
		members, err := client.ZPopMin(t.Context(), s.names.queue(key.id.Tag()), 1000).Result()
		check(t, err)
		for _, m := range members {
			crossing, _ := decodeCrossing(fmt.Sprint(m.Member))
			got = append(got, crossing)
		}
	}
	wantSameRows(t, got, want)
	reached["threshold"] += len(want)
}

func compareListings(t *testing.T, s *Syncer, ledger *allocation.Ledger, w *workload, reached map[string]int) {
	for name, previous := range map[string]bool{"current period": false, "previous period": true} {
		listing := allocation.Listing{Rule: "rule", At: w.now, Previous: previous}
		var got, want []allocation.PeriodUse
		tags := map[int]bool{}
		for _, key := range w.keys {
			want, tags[key.id.Tag()] = ledger.AppendUse(want, key.id, listing), true
		}
		for tag := range tags {
			rows, _, err := s.readPage(t.Context(), listing, tag, "-")
			check(t, err)
			got = append(got, rows...)
		}
		wantSameRows(t, got, want)
		reached[name] += len(want)
	}
}

func wantSameRows[T any](t *testing.T, got, want []T) {
	t.Helper()
	byText := func(a, b T) int { return strings.Compare(show(a), show(b)) }
	slices.SortFunc(got, byText)
	if slices.SortFunc(want, byText); len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		t.Fatalf("\nLua %s\nGo  %s", show(got), show(want))
	}
}

// expireTime does the work of EXPIRETIME, which Redis 6.2 lacks.
const expireTime = `local now = redis.call('TIME')
	return math.floor(now[1] + now[2] / 1e6 + redis.call('PTTL', KEYS[1]) / 1e3 + 0.5)`

// dropExpired does what Redis and the Go ledger each do in their own time, lest
// a step back of the clock revive a record in only one. It checks the TTLs of
// the records that it keeps, and returns their number.
func dropExpired(t *testing.T, client *redis.Client, s *Syncer, ledger *allocation.Ledger, w *workload) (kept int) {
	for _, key := range w.keys {
		ledger.Apply(&allocation.Batch{}, w.now)
		name, expires := s.nameOf(key.id), expiryOf(t, client, s, key.id)
		if expires <= w.now {
			check(t, client.Del(t.Context(), name).Err())
			continue
		}
		second, err := client.Eval(t.Context(), expireTime, []string{name}).Int64()
		check(t, err)
		if late := allocation.Micros(second)*allocation.Second - expires; late < 0 || late >= allocation.Second {
			t.Fatalf("a record's TTL ends %d µs after the record does", late)
		}
		kept++
	}
	return kept
}

// expiryOf returns the expiry inside a key's record, or zero if there is none.
func expiryOf(t *testing.T, client *redis.Client, s *Syncer, key allocation.KeyID) allocation.Micros {
	record, err := client.Get(t.Context(), s.nameOf(key)).Bytes()
	if errors.Is(err, redis.Nil) {
		return 0
	}
	check(t, err)
	return allocation.Micros(binary.LittleEndian.Uint64(record[6:]) << 8 >> 8)
}

// sameResult takes an empty log and none for the same.
func sameResult(a, b allocation.Result) bool {
	for _, states := range [][]allocation.State{a.States, b.States} {
		for i := range states {
			if log := states[i].Log; log != nil && len(*log) == 0 {
				states[i].Log = nil
			}
		}
	}
	return reflect.DeepEqual(a, b)
}

func show(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		return fmt.Sprint(v)
	}
	return string(text)
}

// situations names what the comparison must have covered to mean anything.
func situations(s *allocation.Sync, r *allocation.Result) map[string]bool {
	tier := func(is func(allocation.Tier, allocation.State) bool) bool {
		for i, state := range r.States {
			if is(s.Tiers[i], state) {
				return true
			}
		}
		return false
	}
	granted, refused := slices.Contains(r.Granted, true), slices.Contains(r.Granted, false)
	found := map[string]bool{
		"stale":               r.Stale,
		"plain grant":         isPlain(s) && granted,
		"plain denial":        isPlain(s) && refused && !granted,
		"grant after refusal": refused && slices.Contains(r.Granted[slices.Index(r.Granted, false):], true),
		"hold":                granted && r.Granted[0] && s.Asks[0].Hold && r.Lease > 0,
		"cautious lease":      r.Lease > s.Lease.Pinned && !r.Paced,
		"paced lease":         r.Paced,
		"lease cut by window": r.Life > 0 && r.Life < s.Lease.Life,
		"old lease kept":      r.Escrow > r.Lease,
		"others hold":         r.Others > 0,
		"count":               s.Count > 0 && !r.Stale,
		"count by shortcut":   isCounted(s) && s.Revision > 0,
		"late account":        s.Lease.Life > 0 && len(s.Charges) == 0 && min(s.Count, s.Report) >= 0 && !s.Reset && r.Lowered == r.Revision && r.Revision >= r.Now,
		"moved":               s.Moved && !r.Stale,
		"debt":                r.Spare < 0,
		"reset of one period": s.ResetPeriod != 0 && len(s.Tiers) > 1 && !r.Stale,
		"lost reset":          len(s.Resets) > 0 && r.Lowered == s.Resets[0].At,
		"reset":               s.Reset && !r.Stale,
		"refund":              !r.Stale && slices.ContainsFunc(s.Charges, func(c allocation.Charge) bool { return c.Tokens < 0 }),
		"repair":              r.Repaired > 0 && r.Repaired == r.Now,
		"clock stepped back":  r.Revision > r.Now+allocation.Second,
		"calendar in use":     tier(func(t allocation.Tier, s allocation.State) bool { return t.Zone != nil && s.Used > 0 }),
		"saturation":          tier(func(_ allocation.Tier, s allocation.State) bool { return s.Used == 1<<52 }),
		"full log":            tier(func(_ allocation.Tier, s allocation.State) bool { return s.Log != nil && len(*s.Log) == 100 }),
		"long multiplication": tier(func(t allocation.Tier, s allocation.State) bool {
			return t.Kind == allocation.SlidingWindow && float64(s.Aux)*float64(s.At-r.Now) > 1<<60
		}),
	}
	for kind := allocation.TokenBucket; kind <= allocation.LeakyBucket; kind++ {
		found[fmt.Sprint("kind ", kind)] = granted && len(s.Tiers) == 1 && s.Tiers[0].Kind == kind
	}
	return found
}
