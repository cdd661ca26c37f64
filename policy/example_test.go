package policy_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/policy"
)

func ExampleParse() {
	p, err := policy.Parse([]byte(`
rules:
  - name: api
    limits: [20/s, {rate: 10k/month, algorithm: fixed-window}]
    plans: {pro: 200 per second}
`))
	if err != nil {
		log.Fatal(err)
	}
	api, _ := p.Rule("api")
	fmt.Println(api.Limits[1].Rate, api.Plans["pro"][0].Rate)
	// Output: 10000/month 200/s
}

func ExampleError() {
	_, err := policy.Parse([]byte(`rules:
  - name: api
    limits:
      - {rate: 20/s, brust: 40}
`))
	fmt.Println(err)
	// Output: line 4: rules[0].limits[0]: unknown field "brust"; did you mean "burst"?
}

func ExamplePolicy_Validate() {
	p := &policy.Policy{Rules: []policy.Rule{{
		Name: "login",
		Limits: []policy.Limit{{
			Rate:      policy.Rate{Count: 5, Per: 15 * time.Minute},
			Algorithm: policy.SlidingLog,
		}},
		Tolerance: new(policy.Tolerance(0)), // never over; nil would mean 5%
	}}}
	fmt.Println(p.Validate())

	p.Rules[0].Limits[0].Burst = 10
	fmt.Println(p.Validate())
	// Output:
	// <nil>
	// rules[0].limits[0].burst: a sliding-log has no burst; remove it, or use a token-bucket
}

func ExampleWatch() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	current, err := policy.Load("limits.yaml")
	if err != nil {
		log.Print(err)
		return
	}
	policy.Watch(ctx, "limits.yaml", current, func(p *policy.Policy, err error) {
		if err != nil {
			log.Printf("keeping the old policy: %v", err)
			return
		}
		log.Printf("the policy is now %s", p.Hash())
	})
}
