package live

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

func TestTheSimulatorEstimatesTheMemoryOfARealRedis(t *testing.T) {
	redis := testenv.StartRedis(t)
	config := sim.Config{
		Rule: policy.Rule{MaxWait: new(10 * time.Second), Limits: []policy.Limit{
			{Rate: policy.Rate{Count: 20, Per: time.Hour}}, {Rate: policy.Rate{Count: 100, Per: policy.Day}, Algorithm: policy.SlidingWindow},
		}},
		Traffic: sim.Traffic{Load: 500, Duration: time.Second, Keys: 200}, Nodes: 2,
	}
	simulated, err := sim.Run(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Run(t.Context(), redis.URL, config, testLog(t)); err != nil {
		t.Fatal(err)
	}
	var bytes int64
	client := redis.Client()
	keys := client.Keys(t.Context(), "*").Val()
	for _, key := range keys {
		bytes += client.MemoryUsage(t.Context(), key).Val()
	}
	// MEMORY USAGE leaves out the key's expiry and its places in the hash tables.
	peak := simulated.Peak
	t.Logf("estimated %d bytes in %d records; Redis has %d in %d keys", peak.Bytes, peak.Records, bytes, len(keys))
	if peak.Records != simulated.Keys || peak.Bytes < bytes || peak.Bytes > bytes*3/2 {
		t.Error("want a record for each key, and from 1 to 1.5 times the real memory")
	}
}
