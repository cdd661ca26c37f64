// Loadsim shows how a fleet of Weir nodes keeps to a limit, under made-up or recorded
// traffic, and finds the settings that suit it. Its manual is docs/loadsim.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	_ "time/tzdata" // calendar quotas need zones, which not every machine has

	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
)

type cli struct {
	Demo    demoCmd    `cmd:"" default:"1" help:"Show what Weir is for. This is the default."`
	Run     runCmd     `cmd:"" help:"Put a fleet under a load, and score it."`
	Replay  replayCmd  `cmd:"" help:"Tell whom a policy would throttle in a log, and score a fleet on it."`
	Suggest suggestCmd `cmd:"" help:"Find the lowest limit that throttles few enough of a log's clients."`
	Sweep   sweepCmd   `cmd:"" help:"Score one workload across modes, sync intervals, tolerances and fleet sizes."`
	Tune    tuneCmd    `cmd:"" help:"Find the mode and the settings that meet an error and a Redis budget."`
	Chaos   chaosCmd   `cmd:"" help:"Check the guarantees on random fleets, policies and faults."`

	Version kong.VersionFlag `help:"Print the version."`
}

// Exit statuses, beside zero.
const (
	exitFinding = 1
	exitFailure = 2
)

// A findingError is bad news from a command that ran to its end.
type findingError string

func (f findingError) Error() string { return string(f) }

// A shell is what a command has of the world outside.
type shell struct {
	in       io.Reader
	out, log io.Writer
	// given holds the names of the flags that were typed.
	given map[string]bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	logging.Disable()            // the nodes say what is wrong with Redis, once
	os.Exit(execute(ctx, os.Args[1:], &shell{in: os.Stdin, out: os.Stdout, log: os.Stderr}))
}

// execute runs a command line, and returns its exit status.
func execute(ctx context.Context, args []string, sh *shell) int {
	err := dispatch(ctx, args, sh)
	if err == nil {
		return 0
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	fmt.Fprintln(sh.log, "loadsim:", err)
	if _, found := errors.AsType[findingError](err); found {
		return exitFinding
	}
	return exitFailure
}

func dispatch(ctx context.Context, args []string, sh *shell) error {
	answered := false // by --help or --version
	parser := kong.Must(&cli{},
		kong.Name("loadsim"),
		kong.Description("Simulates a fleet of Weir nodes, and compares it with one exact limiter."),
		kong.Vars{"version": "loadsim " + version()},
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(sh),
		durations(),
		kong.Writers(sh.out, sh.log),
		kong.Exit(func(int) { answered = true }),
		kong.WithHyphenPrefixedParameters(true), // so that -5 is refused as a value, not as a flag
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
	)
	command, err := parser.Parse(args)
	if answered {
		return nil
	}
	if err != nil {
		return err
	}
	if sh.given, err = givenFlags(command); err != nil {
		return err
	}
	return command.Run()
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

// refuse fails if any of some flags was typed. The reason completes "--flag ...".
func (sh *shell) refuse(reason string, flags ...string) error {
	for _, name := range flags {
		if sh.given[name] {
			return fmt.Errorf("--%s %s", name, reason)
		}
	}
	return nil
}
