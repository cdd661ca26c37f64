package node_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func exampleNode(yaml string) *node.Node {
	p, err := policy.Parse([]byte(yaml))
	if err != nil {
		log.Fatal(err)
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		log.Fatal(err)
	}
	return n
}

func Example() {
	p, err := policy.Parse([]byte(`rules: [{name: api, limits: [{rate: 2/min}]}]`))
	if err != nil {
		log.Fatal(err)
	}
	// With Config.Redis set, every process on that Redis shares the limit.
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()

	api, _ := n.Rule("api")
	for range 3 {
		d := api.Allow(context.Background(), "customer-42")
		fmt.Println(d.Allowed, d.Remaining, d.RetryAfter.Round(10*time.Second))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30s
}

func ExampleRule_Reserve() {
	n := exampleNode(`rules: [{name: tokens, limits: [{rate: 10000/month}]}]`)
	defer n.Close()
	tokens, _ := n.Rule("tokens")

	r := tokens.Reserve(context.Background(), "team-7", 4000)
	fmt.Println(r.Decision.Allowed, r.Decision.Remaining)
	r.Settle(1500) // the model's answer was shorter than feared

	usage, _ := tokens.Usage(context.Background(), "team-7")
	fmt.Println(usage[0].Remaining)
	// Output:
	// true 6000
	// 8500
}

func ExampleRule_WithLimits() {
	n := exampleNode(`rules: [{name: api, limits: [{rate: 10/hour}]}]`)
	defer n.Close()
	api, _ := n.Rule("api")

	api.AllowN(context.Background(), "customer-42", 10)
	upgraded := policy.Limit{Rate: policy.Rate{Count: 100, Per: time.Hour}} // from the billing database
	d := api.WithLimits(upgraded).Allow(context.Background(), "customer-42")
	fmt.Println(d.Allowed, d.Remaining)
	// Output: true 89
}

func ExampleNode_AllowAll() {
	n := exampleNode(`
rules:
  - {name: address, limits: [{rate: 20/hour}]}
  - {name: account, limits: [{rate: 1/hour}]}
`)
	defer n.Close()
	address, _ := n.Rule("address")
	account, _ := n.Rule("account")

	for range 2 {
		d := n.AllowAll(context.Background(), address.Check("192.0.2.1", 1), account.Check("ada", 1))
		fmt.Println(d.Allowed, d.Rule)
	}
	usage, _ := address.Usage(context.Background(), "192.0.2.1")
	fmt.Println(usage[0].Used)
	// Output:
	// true account
	// false account
	// 1
}
