package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"

	"github.com/weir/weir/internal/gateway/adminapi"
)

type output struct {
	JSON bool `help:"Print JSON."`
}

// print writes the answer as JSON, or else the text, with its tabs made into columns.
func (o output) print(answer any, text func(io.Writer)) error {
	if o.JSON {
		text, err := json.MarshalIndent(answer, "", "  ")
		if err == nil {
			_, err = fmt.Println(printableJSON(string(text)))
		}
		return err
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

// keyUnderLimits holds the arguments of a command about one key.
type keyUnderLimits struct {
	Rule string   `arg:"" help:"The rule's name."`
	Key  []string `arg:"" sep:"none" help:"The key as a client sends it, or each part of a key that has several."`
	limitChoice
}

// limitChoice holds the flags that say which limits a key has.
type limitChoice struct {
	Plan string `placeholder:"NAME" help:"The key's plan, if its requests choose one and no node remembers it."`
	// WEIR_LIMIT is the length of top's list, so this has no variable.
	Limit []string `env:"-" placeholder:"RATE" sep:"none" help:"The same for limits that its requests bring. Repeat for each tier."`
}

func (k keyUnderLimits) form() url.Values {
	return url.Values{"rule": {k.Rule}, "key": k.Key, "plan": {k.Plan}, "limit": k.Limit}
}

type usageCmd struct {
	Rule string   `arg:"" help:"The rule's name."`
	Key  []string `arg:"" optional:"" sep:"none" help:"The key as a client sends it, or each part of a key that has several."`
	limitChoice
	All      bool `help:"List every key's use of the rule's calendar quotas."`
	Previous bool `help:"With --all, list the period before the current one."`
	CSV      bool `name:"csv" help:"With --all, print CSV."`
	remote
}

// Validate is called by kong.
func (c *usageCmd) Validate() error {
	switch {
	case c.All && (len(c.Key) > 0 || c.Plan != "" || len(c.Limit) > 0):
		return errors.New("--all lists every key under its own limits, so it takes no key, --plan or --limit")
	case !c.All && (c.Previous || c.CSV):
		return errors.New("--previous and --csv need --all")
	case !c.All && len(c.Key) == 0:
		return errors.New(`expected "<key> ...", or --all`)
	case c.CSV && c.JSON:
		return errors.New("give --csv or --json, not both")
	}
	return nil
}

func (c *usageCmd) Run(ctx context.Context) error {
	if c.All {
		return c.export(ctx)
	}
	usage, err := adminapi.Post[adminapi.Usage](ctx, c.client(), "/usage", keyUnderLimits{c.Rule, c.Key, c.limitChoice}.form())
	if err != nil {
		return err
	}
	return c.print(usage, func(w io.Writer) {
		if len(usage.Tiers) == 0 {
			fmt.Fprintln(w, "The key is unlimited.")
		}
		printTiers(w, &usage)
		if usage.Blocked {
			fmt.Fprintln(w, "The key is blocked, whatever it has left; weir explain says by what.")
		}
		printCaveats(w, usage.Caveats)
	})
}

type resetCmd struct {
	keyUnderLimits
	Tier *string `placeholder:"PERIOD" help:"Erase only the tier of this period, such as s, 15m or month. The default is every tier."`
	remote
}

func (c *resetCmd) Run(ctx context.Context) error {
	route, form := "/reset", c.form()
	if c.Tier != nil {
		route, form["tier"] = "/reset/tier", []string{*c.Tier}
	}
	reset, err := adminapi.Post[adminapi.Reset](ctx, c.client(), route, form)
	if err != nil {
		return err
	}
	return c.print(reset, func(w io.Writer) {
		used := func(t adminapi.Tier) bool { return t.Used > 0 }
		switch {
		case reset.Erased == nil || slices.ContainsFunc(reset.Erased, used): // the first release does not say
			fmt.Fprintf(w, "The key is reset under %s.\n", reset.Rule)
		case slices.ContainsFunc(reset.Kept, used):
			fmt.Fprintf(w, "Nothing was erased: the key had used nothing of that tier under %s.\n", reset.Rule)
		default:
			fmt.Fprintf(w, "Nothing was erased: the key has no use under %s. Check its spelling.\n", reset.Rule)
			reset.Erased, reset.Kept = nil, nil
		}
		for _, t := range reset.Erased {
			fmt.Fprintf(w, "erased\t%d\tof %s\n", t.Used, t.Rate)
		}
		for _, t := range reset.Kept {
			fmt.Fprintf(w, "kept\t%d\tof %s\n", t.Used, t.Rate)
		}
		printCaveats(w, reset.Caveats)
	})
}

type topCmd struct {
	Fleet bool   `help:"Ask every node about the last 5 minutes, and not one node about its whole life."`
	By    string `enum:"denials,usage" default:"denials" help:"Rank by denials or by usage."`
	Rule  string `placeholder:"NAME" help:"List only this rule's keys."`
	Limit int    `short:"n" default:"10" help:"How many keys to list, up to 256."`
	remote
}

func (c *topCmd) Run(ctx context.Context) error {
	query := url.Values{"limit": {strconv.Itoa(c.Limit)}, "fleet": {strconv.FormatBool(c.Fleet)}, "by": {c.By}, "rule": {c.Rule}}
	top, err := adminapi.Get[adminapi.Top](ctx, c.client(), "/top?"+query.Encode())
	if err != nil {
		return err
	}
	if top.By == "" && (c.Fleet || c.By != "denials" || c.Rule != "") {
		return errors.New("that node's release knows no --fleet, --by or --rule; ask a newer one")
	}
	return c.print(top, func(w io.Writer) {
		fmt.Fprintln(w, "RULE\tKEY\tDENIED\tALLOWED\tSHADOWED\tUSED\tID")
		for _, o := range top.Offenders {
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\t%s\n", o.Rule, printable(cmp.Or(o.Key, "(hidden)")), o.Denied, o.Allowed, o.Shadowed, o.Used, o.ID)
		}
		if top.Coverage != nil {
			fmt.Fprintf(w, "The last 5 minutes, from %d of %d nodes.\n", top.Answered, top.Nodes)
		}
	})
}
