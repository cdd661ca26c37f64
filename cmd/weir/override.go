package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"

	"github.com/weir/weir/internal/gateway/adminapi"
)

// No flag that says what to change is read from the environment, where it could be left over.
type overrideCmd struct {
	Rule string   `arg:"" help:"The rule's name."`
	Key  []string `arg:"" optional:"" sep:"none" help:"The key as a client sends it, each part of a key that has several, or a network."`
	ID   string   `env:"-" placeholder:"ID" help:"In place of the key, its id as weir top or weir overrides prints it."`

	Plan   string   `env:"-" placeholder:"NAME" help:"Give the key one of the rule's plans."`
	Limit  []string `env:"-" placeholder:"RATE" sep:"none" help:"Give it these limits in place of all its own. Repeat for each tier."`
	Block  bool     `env:"-" help:"Deny all its requests."`
	Shadow bool     `env:"-" help:"With no key: have the whole rule count, but deny nothing."`
	For    *string  `env:"-" placeholder:"TIME" help:"How long it lasts, such as 30m or 7d. The default is until it is removed."`
	Note   string   `env:"-" placeholder:"TEXT" help:"Why, for the list and the log."`
	Remove bool     `env:"-" help:"End the key's override and lift its ban or, with --shadow, enforce the rule again."`
	remote
}

func (c *overrideCmd) Run(ctx context.Context) error {
	form := url.Values{"rule": {c.Rule}, "key": c.Key, "shadow": {strconv.FormatBool(c.Shadow)}}
	if c.ID != "" {
		form.Set("id", c.ID)
	}
	route, verb := "/override/remove", "Removed"
	if !c.Remove {
		route, verb = "/override", "Set"
		form["plan"], form["limit"], form["block"], form["note"] = []string{c.Plan}, c.Limit, []string{strconv.FormatBool(c.Block)}, []string{c.Note}
		if c.For != nil {
			form.Set("for", *c.For)
		}
	} else if c.Plan != "" || c.Limit != nil || c.Block || c.For != nil || c.Note != "" {
		return errors.New("--remove takes no --plan, --limit, --block, --for or --note")
	}
	changed, err := adminapi.Post[adminapi.Overrides](ctx, c.client(), route, form)
	if err != nil {
		return err
	}
	return c.print(changed, func(w io.Writer) {
		for _, o := range changed.Overrides {
			fmt.Fprintf(w, "%s under %s: %s\n", verb, o.Rule, sentence(&o))
		}
		if changed.Total == 0 {
			fmt.Fprintln(w, "Nothing was removed: there is no such override or ban. weir overrides lists them.")
		}
		printCaveats(w, changed.Caveats)
	})
}

type overridesCmd struct {
	Rule  string `env:"-" placeholder:"NAME" help:"List only this rule's."`
	Limit int    `env:"-" short:"n" default:"1000" help:"How many to list."`
	remote
}

func (c *overridesCmd) Run(ctx context.Context) error {
	query := url.Values{"rule": {c.Rule}, "limit": {strconv.Itoa(c.Limit)}}
	list, err := adminapi.Get[adminapi.Overrides](ctx, c.client(), "/overrides?"+query.Encode())
	if err != nil {
		return err
	}
	return c.print(list, func(w io.Writer) {
		if list.Total == 0 {
			fmt.Fprintln(w, "No override or ban is in force.")
		} else {
			fmt.Fprintln(w, "RULE\tKEY OR ID\tOVERRIDE\tUNTIL\tNOTE")
		}
		for _, o := range list.Overrides {
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", o.Rule, printable(cmp.Or(o.Key, o.ID, "(all)")), effect(&o), end(&o), printable(o.Note))
		}
		if more := list.Total - len(list.Overrides); more > 0 {
			fmt.Fprintf(w, "And %d more; raise --limit to see them.\n", more)
		}
		printCaveats(w, list.Caveats)
	})
}
