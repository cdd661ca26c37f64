package main

import (
	"fmt"
	"os"

	"github.com/weir/weir/cmd/weir/internal/envoyimport"
)

type importCmd struct {
	Envoy importEnvoyCmd `cmd:"" help:"Print the policy for the files of envoyproxy/ratelimit."`
}

type importEnvoyCmd struct {
	Files        []string `arg:"" name:"file" sep:"none" predictor:"file" help:"That service's configuration files."`
	MergeDomains bool     `help:"Let several files have one domain, as MERGE_DOMAIN_CONFIG does."`
}

// Run prints the policy, and on standard error what it does not keep.
func (c *importEnvoyCmd) Run() error {
	result, err := envoyimport.Import(c.Files, envoyimport.Options{MergeDomains: c.MergeDomains})
	if err != nil {
		return err
	}
	for _, note := range result.Notes {
		fmt.Fprintln(os.Stderr, "weir: note:", note)
	}
	_, err = os.Stdout.Write(result.Policy)
	return err
}
