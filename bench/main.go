// Command bench measures Weir beside other Go rate limiters, on a Redis of its
// own, and prints Markdown tables. It needs Unix, redis-server, wrk, nginx and haproxy.
//
// Contenders take turns over several rounds, and a figure is the median of its
// rounds. Only ratios within one run mean much. A run checks that each contender
// did what the case says, and fails if one did not; a missed target is only
// reported.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/shirou/gopsutil/v4/cpu"
)

type options struct {
	Tables   []string      `default:"${tables}" enum:"${tables}" help:"Tables to print: ${enum}."`
	Rounds   int           `default:"5" help:"Turns that each contender gets."`
	Duration time.Duration `default:"200ms" help:"The shortest turn. All others are multiples of it."`
	Keys     int           `default:"1000000" help:"Keys in the largest tables."`
	Nodes    int           `default:"12" help:"Nodes that serve the customers."`
	Load     float64       `default:"5000" help:"Requests a second from the customers. Every contender must keep up with it."`
	MaxWait  time.Duration `default:"20ms" help:"Weir's MaxWait."`
}

// Validate is called by kong.
func (o options) Validate() error {
	if o.Rounds < 1 || o.Duration < time.Millisecond || o.Keys < 10_000 || o.Nodes < 1 || !(o.Load >= 100) {
		return errors.New("the least that can be measured is --rounds 1 --duration 1ms --keys 10000 --nodes 1 --load 100")
	}
	return nil
}

// A bench is one run.
type bench struct {
	options
	report
	store *store
}

type section struct {
	name  string
	print func(*bench) error
}

func sections() []section {
	return []section{
		{"customers", (*bench).customers},
		{"cost", (*bench).cost},
		{"stand-ins", (*bench).standIns},
		{"capacity", (*bench).capacity},
		{"saturation", (*bench).saturation},
		{"hot", (*bench).hot},
		{"zipf", (*bench).zipf},
		{"distributed", (*bench).distributed},
		{"asks", (*bench).asks},
		{"limits", (*bench).limits},
		{"memory", (*bench).memory},
		{"tick", (*bench).tick},
		{"proxy", (*bench).proxy},
		{"latency", (*bench).latency},
		{"growth", (*bench).growth},
		{"expiry", (*bench).expiry},
		{"accuracy", (*bench).accuracy},
		{"pause", (*bench).pause},
		{"sizing", (*bench).sizing},
	}
}

func main() {
	var names []string
	for _, s := range sections() {
		names = append(names, s.name)
	}
	var o options
	cli := kong.Parse(&o, kong.Description("Measure Weir beside its peers."), kong.Vars{"tables": strings.Join(names, ",")})
	cli.FatalIfErrorf(run(o, os.Stdout))
}

// run prints every table that it can, and returns what went wrong in the others.
func run(o options, out io.Writer) error {
	store, err := startStore()
	if err != nil {
		return err
	}
	defer store.close()
	b := &bench{options: o, report: report{out: out}, store: store}
	if err := b.describeMachine(); err != nil {
		return err
	}
	var failures []error
	for _, s := range sections() {
		if !slices.Contains(o.Tables, s.name) {
			continue
		}
		if err := errors.Join(s.print(b), b.endSection()); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", s.name, err))
		}
	}
	b.heading("Targets", "")
	return errors.Join(append(failures, b.table(row{"Measure", "Result", "Target", "Verdict"}, b.targets))...)
}

func (b *bench) describeMachine() error {
	cpus, err := cpu.Info()
	if err != nil {
		return err
	}
	version, err := b.store.info("Server", "redis_version")
	if err != nil {
		return err
	}
	fmt.Fprintf(b.out, "%s, %d cores, %s/%s, %s. Redis %s on loopback, on the same cores. Medians of %d rounds.\n\n",
		cpus[0].ModelName, runtime.GOMAXPROCS(0), runtime.GOOS, runtime.GOARCH, runtime.Version(), version, b.Rounds)
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range build.Deps {
			for _, peer := range []string{"x/time", "xsync", "go-limiter", "redis_rate", "go-redis/v9", "gubernator"} {
				if strings.Contains(dep.Path, peer) {
					fmt.Fprintf(b.out, "- `%s` %s\n", dep.Path, dep.Version)
				}
			}
		}
	}
	return nil
}

// span returns n of the shortest turns.
func (b *bench) span(n int) time.Duration { return time.Duration(n) * b.Duration }
