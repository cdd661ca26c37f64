package schedule

import (
	"slices"
	"strconv"
	"testing"
)

// add puts keys in line that are named after their rule.
func add(q *Queue[string], rule string, keys int, urgent bool) (added int) {
	for range keys {
		if q.Add(rule, &rule, urgent) {
			added++
		}
	}
	return added
}

func fill(q *Queue[string]) (batch []string, flooded int) {
	flooded = q.Fill(func(key *string, _ bool) bool {
		batch = append(batch, *key)
		return true
	})
	return batch, flooded
}

// sendAll fills batches while any key is ready, and returns what Fill did for each.
func sendAll(q *Queue[string]) (flights []int, keys int) {
	for q.Ready() > 0 {
		batch, flooded := fill(q)
		flights, keys = append(flights, flooded), keys+len(batch)
	}
	return flights, keys
}

func TestUrgentKeysGoFirstAndRulesTakeTurns(t *testing.T) {
	var q Queue[string]
	add(&q, "reports", 1, false)
	add(&q, "a", 3, true)
	add(&q, "b", 2, true)
	if got, _ := fill(&q); !slices.Equal(got, []string{"a", "b", "a", "b", "a", "reports"}) || q.Len() != 0 {
		t.Errorf("the batch is %v, and %d keys are left", got, q.Len())
	}
}

func TestRulesLeftOutOfAFullBatchLeadTheNext(t *testing.T) {
	var q Queue[string]
	for rule := range MaxBatch + 1 {
		add(&q, strconv.Itoa(rule), 2, true)
	}
	first, _ := fill(&q)
	if second, _ := fill(&q); len(first) != MaxBatch || second[0] != strconv.Itoa(MaxBatch) {
		t.Errorf("a batch of %d keys is followed by rule %s", len(first), second[0])
	}
}

func TestFloodDelaysNoOtherRule(t *testing.T) {
	var q Queue[string]
	add(&q, "flood", 10_000, true)
	if _, keys := sendAll(&q); keys != minWindow {
		t.Errorf("%d keys of the flood are on their way, want %d", keys, minWindow)
	}
	add(&q, "login", 1, false)
	if got, flooded := fill(&q); !slices.Equal(got, []string{"login"}) || flooded != 0 {
		t.Errorf("the next batch is %v", got)
	}
}

func TestWindowFollowsHowFastRedisAnswers(t *testing.T) {
	var q Queue[string]
	add(&q, "flood", 100_000, true)
	for _, c := range []struct {
		late bool
		want int
	}{{false, maxWindow}, {true, minWindow}, {false, maxWindow}} {
		var (
			flights []int
			keys    int
		)
		for range 20 {
			flights, keys = sendAll(&q)
			for _, flooded := range flights {
				q.Landed(flooded, c.late)
			}
		}
		if keys != c.want {
			t.Errorf("with late answers %t, %d keys go at once, want %d", c.late, keys, c.want)
		}
	}
}

func TestReportsAreBoundedByRuleAndUrgentKeysAreNot(t *testing.T) {
	var q Queue[string]
	if got := add(&q, "flood", maxReports+10, false); got != maxReports {
		t.Errorf("%d reports found room, want %d", got, maxReports)
	}
	if add(&q, "flood", 1, true)+add(&q, "other", 1, false) != 2 {
		t.Error("the reports keep out an urgent key, or another rule")
	}
	if got := len(q.Clear()); got != maxReports+2 || q.Len() != 0 {
		t.Errorf("cleared %d keys, and %d are left", got, q.Len())
	}
}

func TestKeyThatIsNoLongerUrgentGoesBehindTheOthers(t *testing.T) {
	var (
		q     Queue[string]
		batch []string
	)
	for _, key := range []string{"cancelled", "evicted", "waiting"} {
		q.Add("rule", &key, true)
	}
	q.Fill(func(key *string, urgent bool) bool {
		switch {
		case *key == "cancelled" && urgent:
			q.Add("rule", key, false)
		case *key != "evicted":
			batch = append(batch, *key)
			return true
		}
		return false
	})
	if !slices.Equal(batch, []string{"waiting", "cancelled"}) || q.Len() != 0 {
		t.Errorf("the batch is %v, and %d keys are left", batch, q.Len())
	}
}

func TestLineKeepsItsOrderAndGivesUpAFloodsMemory(t *testing.T) {
	var line fifo[int]
	for i := range 10_000 {
		line.push(&i)
	}
	for i := range 10_000 {
		if got := *line.pop(); got != i {
			t.Fatalf("key %d came in place %d", got, i)
		}
	}
	if cap(line.keys) > 4*floodAt {
		t.Errorf("an empty line has room for %d keys", cap(line.keys))
	}
}
