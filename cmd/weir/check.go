package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/lint"
	"github.com/weir/weir/policy"
)

type checkCmd struct {
	File  string `arg:"" predictor:"file" help:"The policy file."`
	Nodes *int   `placeholder:"N" help:"The fleet's size, to warn of bounded rules that will mostly wait for Redis, and to say what notices cost it."`
	output
}

type checkResult struct {
	Valid    bool           `json:"valid"`
	Rules    []string       `json:"rules,omitempty"`
	Hash     string         `json:"hash,omitempty"`
	Warnings []lint.Warning `json:"warnings,omitempty"`
	Notices  string         `json:"notices,omitempty"` // what those of approximate rules cost
	Error    string         `json:"error,omitempty"`
	Line     int            `json:"line,omitempty"`
	Field    string         `json:"field,omitempty"`
}

// Validate is called by kong.
func (c *checkCmd) Validate() error {
	if c.Nodes != nil && *c.Nodes < 1 {
		return fmt.Errorf("--nodes is %d: want at least 1", *c.Nodes)
	}
	return nil
}

func (c *checkCmd) checks() []lint.Check {
	if c.Nodes == nil {
		return lint.Checks()
	}
	return append(lint.Checks(), lint.MostlyWaits(*c.Nodes))
}

// Run fails only for an invalid policy. Without --json, warnings go to standard error.
func (c *checkCmd) Run() error {
	p, err := policy.Load(c.File)
	if err != nil {
		result := checkResult{Error: err.Error()}
		if fault, ok := errors.AsType[*policy.Error](err); ok {
			result.Line, result.Field = fault.Line, fault.Field
		}
		return errors.Join(err, c.print(result, func(io.Writer) {}))
	}
	result := checkResult{Valid: true, Hash: p.Hash(), Warnings: lint.Run(p, c.checks()...)}
	for _, rule := range p.Rules {
		result.Rules = append(result.Rules, rule.Name)
		if rule.Mode == policy.Approximate && c.Nodes != nil && *c.Nodes > 1 {
			result.Notices = lint.NoticeCost(*c.Nodes)
		}
	}
	return c.print(result, func(w io.Writer) {
		for _, warning := range result.Warnings {
			fmt.Fprintf(os.Stderr, "%s: warning: %v\n", c.File, warning)
		}
		fmt.Fprintf(w, "%s is valid\nrules\t%s\nhash\t%s\n", c.File, strings.Join(result.Rules, ", "), result.Hash)
		if result.Notices != "" {
			fmt.Fprintf(w, "notices\t%s\n", result.Notices)
		}
	})
}
