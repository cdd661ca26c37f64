package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/node"
)

type output struct {
	JSON bool `help:"Print JSON."`
}

// print writes the answer as JSON, or else the text, with its tabs made into columns.
func (o output) print(answer any, text func(io.Writer)) error {
	if o.JSON {
		out := json.NewEncoder(os.Stdout)
		out.SetIndent("", "  ")
		return out.Encode(answer)
	}
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	text(out)
	return out.Flush()
}

// remote holds the flags of a command that asks a running node.
type remote struct {
	Admin      string `required:"" placeholder:"ADDR" help:"A node's admin listener, as host:port or a URL."`
	AdminToken string `placeholder:"TOKEN" help:"Its token, if it has one."`
	output
}

func (r remote) client() adminapi.Client { return adminapi.Client{Addr: r.Admin, Token: r.AdminToken} }

type ruleAndKey struct {
	Rule string   `arg:"" help:"The rule's name."`
	Key  []string `arg:"" sep:"none" help:"The key as a client sends it, or each part of a key that has several."`
}

func (k ruleAndKey) form() url.Values { return url.Values{"rule": {k.Rule}, "key": k.Key} }

type usageCmd struct {
	ruleAndKey
	Plan string `help:"The key's plan, if its requests choose one."`
	remote
}

func (c *usageCmd) Run(ctx context.Context) error {
	form := c.form()
	form.Set("plan", c.Plan)
	usage, err := adminapi.Post[adminapi.Usage](ctx, c.client(), "/usage", form)
	if err != nil {
		return err
	}
	return c.print(usage, func(w io.Writer) {
		if len(usage.Tiers) == 0 {
			fmt.Fprintln(w, "The key is unlimited.")
			return
		}
		fmt.Fprintln(w, "RATE\tALGORITHM\tLIMIT\tUSED\tREMAINING\tFULL IN")
		for _, t := range usage.Tiers {
			full := time.Duration(t.ResetAfterSeconds * float64(time.Second)).Round(100 * time.Millisecond)
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%s\n", t.Rate, t.Algorithm, t.Limit, t.Used, t.Remaining, full)
		}
	})
}

type resetCmd struct {
	ruleAndKey
	remote
}

func (c *resetCmd) Run(ctx context.Context) error {
	reset, err := adminapi.Post[adminapi.Reset](ctx, c.client(), "/reset", c.form())
	if err != nil {
		return err
	}
	return c.print(reset, func(w io.Writer) { fmt.Fprintf(w, "The key is reset under %s.\n", reset.Rule) })
}

type topCmd struct {
	Limit int `short:"n" default:"10" help:"How many keys to list."`
	remote
}

func (c *topCmd) Run(ctx context.Context) error {
	top, err := adminapi.Get[adminapi.Top](ctx, c.client(), fmt.Sprint("/top?limit=", c.Limit))
	if err != nil {
		return err
	}
	return c.print(top, func(w io.Writer) {
		fmt.Fprintln(w, "RULE\tKEY\tDENIED\tALLOWED")
		for _, o := range top.Offenders {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\n", o.Rule, o.Key, o.Denied, o.Allowed)
		}
	})
}

type statusCmd struct{ remote }

func (c *statusCmd) Run(ctx context.Context) error {
	s, err := adminapi.Get[node.Status](ctx, c.client(), "/status")
	if err != nil {
		return err
	}
	return c.print(s, func(w io.Writer) {
		fmt.Fprintf(w, "node\t%s\nmode\t%s\nfleet size\t%d\n", s.Name, s.Mode, s.Nodes)
		fmt.Fprintf(w, "peers\t%s\n", cmp.Or(strings.Join(s.Peers, ", "), "none"))
		if s.Mode == node.ModeAlone {
			fmt.Fprintln(w, "store\tthis process")
		} else {
			fmt.Fprintf(w, "store\tRedis, %d of %d shards failing\n", s.ShardsDown, s.Shards)
		}
		if s.StoreError != "" {
			fmt.Fprintf(w, "last store error\t%s (%s)\n", s.StoreError, s.StoreErrorAt.Format(time.RFC3339))
		}
		fmt.Fprintf(w, "keys\t%d\npolicy\t%s\n", s.Keys, s.PolicyHash)
		if s.PolicyError != "" {
			fmt.Fprintf(w, "policy error\t%s\n", s.PolicyError)
		}
	})
}
