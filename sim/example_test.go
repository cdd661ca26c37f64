package sim_test

import (
	"context"
	"fmt"
	"log"
	"math"
	"time"

	"github.com/weir/weir/policy"
	"github.com/weir/weir/sim"
)

// Eight nodes share 1000 requests a second, under three times that load. Most
// of it goes to one node.
func ExampleRun() {
	result, err := sim.Run(context.Background(), sim.Config{
		Rule:    policy.Rule{Limits: []policy.Limit{{Rate: policy.Rate{Count: 1000, Per: time.Second}}}},
		Nodes:   8,
		Traffic: sim.Traffic{Load: 3000, Duration: time.Minute, Skew: 0.9},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("within 1% of an exact limiter:", math.Abs(result.Error) < 0.01)
	fmt.Println("excess:", result.Excess)
	fmt.Printf("an even split admits %d%%\n", 100*result.EvenSplit/result.Exact)
	// Output:
	// within 1% of an exact limiter: true
	// excess: 0
	// an even split admits 42%
}

func ExampleParseFault() {
	fault, err := sim.ParseFault("redis-silent:1-3@10s-90s")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(fault.Kind, fault.Nodes, fault.To-fault.From)
	// Output: redis-silent [1 2 3] 1m20s
}
