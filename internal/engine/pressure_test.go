package engine

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/localbucket"
	"github.com/weir/weir/policy"
)

// under returns the rig's function for deciding by another limiter.
func (r *rig) under(l *Limiter, key string) Result {
	own := r.limiter
	defer func() { r.limiter = own }()
	r.limiter = l
	return r.allow(key)
}

func TestReadingUnderAnotherPlanChangesNothing(t *testing.T) {
	r := newRig(t, "limits: 100000/hour, plans: {trial: 10/hour}, tolerance: 0", Config{})
	admitted := 0
	for range 30 {
		for range 10 {
			if r.under(r.limiter.Plan("trial"), "k").Verdict.Allows() {
				admitted++
			}
		}
		look := r.request("k", 1)
		for look.Purpose = Read; !r.Advance(look, r.now); {
			r.settle()
		}
		r.sleep(2 * second)
	}
	equal(t, "admitted", admitted, 10)
}

// slowLedger answers batches one after another, and takes some time for each key.
type slowLedger struct {
	*rig
	perKey, freeAt micros
}

// run lets a millisecond pass.
func (l *slowLedger) run() {
	l.now += ms
	for l.settle(); len(l.held) > 0; l.settle() {
		b := l.held[0]
		done := max(l.freeAt, b.sent) + l.perKey*micros(len(b.Syncs)+1)
		if done > l.now {
			return
		}
		l.held, l.freeAt = l.held[1:], done
		l.answer(b)
	}
}

func TestAFloodOfNewKeysOnOneRuleSparesTheOthers(t *testing.T) {
	r := newRig(t, "limits: 5/min}, {name: login, limits: 5/min, on_outage: closed}, {name: busy, limits: 100000/s", Config{})
	r.silent = everything
	ledger := slowLedger{rig: r, perKey: 50} // 20,000 keys a second
	var waiting []*Request
	fallbacks := map[string]int{}
	advance := func(q *Request) bool {
		done := r.Advance(q, r.now)
		if c := &q.Checks[0]; done && c.Source == localbucket.FromFallback {
			fallbacks[c.Plan.Rule()]++
		}
		return done
	}
	run := func(span micros, newKeys int) {
		for end := r.now + span; r.now < end; ledger.run() {
			offer := func(rule, key string) {
				waiting = append(waiting, &Request{Checks: []Check{{Limiter: r.Limiter(rule), Key: key, Cost: 1}}, Wake: func() {}})
			}
			for i := range newKeys {
				offer("r", fmt.Sprint(r.now, " ", i))
			}
			offer("login", fmt.Sprint(r.now))
			offer("busy", "k")
			still := waiting[:0]
			for _, q := range waiting {
				if !advance(q) {
					still = append(still, q)
				}
			}
			waiting = still
		}
	}
	run(second, 60)
	equal(t, "the flood outran the ledger", fallbacks["r"] > 0, true)
	run(second, 1)
	fallbacks["r"] = 0
	run(second, 1)
	equal(t, "fallbacks of the flooded rule, from a second after", fallbacks["r"], 0)
	equal(t, "fallbacks of logins", fallbacks["login"], 0)
	equal(t, "fallbacks of the busy key", fallbacks["busy"], 0)
}

func TestOneRuleCannotTakeTheTableInAnOutageAndLeavesNothingPinned(t *testing.T) {
	const maxKeys = 200
	r := newRig(t, "limits: 5/month, on_outage: share}, {name: busy, limits: 1000/s", Config{MaxKeys: maxKeys, ExpectedNodes: 8})
	r.ledger.Apply(&allocation.Batch{}, epoch)
	for node := range allocation.NodeID(7) {
		r.ledger.Apply(&allocation.Batch{Node: node + 2, Seq: 1, Heartbeat: new(allocation.Heartbeat)}, epoch+r.now)
	}
	r.sleep(second + ms)
	r.silent = everything
	r.sleep(3 * second)
	for i := range 5 * maxKeys {
		r.allow(fmt.Sprint(i))
	}
	equal(t, "the table is full of spent shares", r.allow("one more").Verdict, localbucket.Overloaded)
	for i := range 1000 {
		r.sleep(ms)
		r.allow(fmt.Sprint("more ", i))
		equal(t, "a key of another rule", r.under(r.Limiter("busy"), fmt.Sprint(i%20)).Verdict, localbucket.Admitted)
	}
	r.silent = nil
	r.sleep(10 * second)
	for i := range 2 * maxKeys {
		equal(t, "a new key once Redis is back", r.allow(fmt.Sprint("new ", i)).Verdict, localbucket.Admitted)
	}
}

func TestALoneNodeIsExactUnderShortOverloads(t *testing.T) {
	r := newRig(t, "limits: 1000/s", Config{NoRedis: true})
	admitted := 0
	for range 5 {
		for range 500 {
			admitted += r.admitted("k", 6)
			r.sleep(ms)
		}
		r.sleep(1500 * ms)
	}
	equal(t, "admitted", admitted, 5*(1000+499))
}

func TestALoneNodeWithAFullTableSaysThatItIsOverloaded(t *testing.T) {
	r := newRig(t, "limits: 2/day", Config{NoRedis: true, MaxKeys: 50})
	for i := range 50 {
		equal(t, "admitted", r.admitted(fmt.Sprint(i), 3), 2)
	}
	equal(t, "a new key", r.allow("new").Verdict, localbucket.Overloaded)
	equal(t, "a spent key", r.allow("7").Verdict, localbucket.Denied)
}

func TestRemovedRulesAreFreed(t *testing.T) {
	r := newRig(t, "limits: 100/s", Config{})
	reload := func(name string) {
		p, err := policy.Parse([]byte("rules: [{name: " + name + ", limits: 100/s}]"))
		if err == nil {
			err = r.SetPolicy(p)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for i := range 500 {
		name := fmt.Sprint("rule", i)
		reload(name)
		r.under(r.Limiter(name), "k")
	}
	r.sleep(600 * second)
	equal(t, "keys", r.Stats(r.now).Keys, 0)
	runtime.GC()
	reload("last")
	equal(t, "rules kept: the rig's own, and the last two", len(r.rules), 3)
}
