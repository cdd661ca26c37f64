// Weir limits requests beside or in front of any HTTP service, and queries a running
// fleet. Its manual is docs/server.md.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // calendar quotas need zones, which a scratch image lacks

	"github.com/alecthomas/kong"
	"github.com/posener/complete"
	"github.com/willabides/kongplete"
)

type cli struct {
	Serve      serveCmd      `cmd:"" help:"Limit requests: as a reverse proxy, for forward auth, or for Envoy."`
	Check      checkCmd      `cmd:"" help:"Check a policy file."`
	Import     importCmd     `cmd:"" help:"Make a policy of the files of another limiter."`
	Usage      usageCmd      `cmd:"" help:"Show what a key has used, or export the use of all."`
	Explain    explainCmd    `cmd:"" help:"Show which limits apply to a key and why, and when it may go on."`
	Override   overrideCmd   `cmd:"" help:"Give a key other limits or block it, or switch a rule to shadow, across the fleet."`
	Overrides  overridesCmd  `cmd:"" help:"List the overrides and bans in force."`
	Reset      resetCmd      `cmd:"" help:"Forget what a key has used, across the fleet."`
	Top        topCmd        `cmd:"" help:"List the heaviest keys of a node or of the fleet."`
	Status     statusCmd     `cmd:"" help:"Show a node's mode, peers and store."`
	Completion completionCmd `cmd:"" help:"Print the line that sets up completion in a shell."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once

	parser := kong.Must(&cli{},
		kong.Name("weir"),
		kong.Description("A rate limiter for a fleet of gateways."),
		kong.DefaultEnvars("WEIR"),
		kong.Vars{"version": "weir " + version()},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)
	kongplete.Complete(parser, kongplete.WithPredictor("file", complete.PredictFiles("*")))
	command, err := parser.Parse(os.Args[1:])
	parser.FatalIfErrorf(err)
	parser.FatalIfErrorf(command.Run())
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of bash, zsh and fish."`
}

// Run prints a line that has the shell call weir with COMP_LINE set, which
// kongplete.Complete answers.
func (c completionCmd) Run() error {
	_, err := os.Stdout.WriteString(map[string]string{
		"bash": "complete -C weir weir",
		"zsh":  "autoload -U +X bashcompinit && bashcompinit && complete -C weir weir",
		"fish": "complete -f -c weir -a '(env COMP_LINE=(commandline -cp) weir)'",
	}[c.Shell] + "\n")
	return err
}
