package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/cmd/loadsim/internal/live"
	"github.com/weir/weir/cmd/loadsim/internal/tuning"
	"github.com/weir/weir/sim"
)

// Bounds on a live run, which takes real time and keeps every admission for the audit.
const (
	maxLiveNodes    = 128
	maxLiveRequests = 20_000_000
	maxLiveDuration = 24 * time.Hour
)

type storeFlags struct {
	Redis *string `placeholder:"URL" help:"Run real nodes in real time against this Redis, such as redis://localhost:6379."`
}

func (f *storeFlags) apply(sh *shell, _ *sim.Config) error {
	switch {
	case f.Redis == nil:
		return nil
	case *f.Redis == "":
		return errors.New("--redis is empty: want a URL, such as redis://localhost:6379")
	default:
		return sh.refuse("is simulated, and --redis is real: use one of them", "fault", "rtt", "uptime", "no-redis")
	}
}

func (f *storeFlags) check(c sim.Config) error {
	if f.Redis == nil {
		return checkRun(c)
	}
	switch {
	case c.Nodes > maxLiveNodes:
		return fmt.Errorf("--nodes is %d: with --redis, want at most %d", c.Nodes, maxLiveNodes)
	case c.Traffic.Duration > maxLiveDuration:
		return fmt.Errorf("the traffic lasts %v, and --redis plays it in real time: want at most %v; shorten --duration or raise --speed",
			c.Traffic.Duration.Round(time.Second), maxLiveDuration)
	case requestsOf(c) > maxLiveRequests:
		return fmt.Errorf("--load %v for --duration %v makes %.3g requests: with --redis, want at most %s",
			c.Traffic.Load, c.Traffic.Duration, requestsOf(c), humanize.Comma(maxLiveRequests))
	default:
		return checkRun(c)
	}
}

func simulator() tuning.Runner { return tuning.Runner{Run: sim.Run, Workers: runtime.GOMAXPROCS(0)} }

// runner plays live runs one at a time, so that they do not slow each other.
func (f *storeFlags) runner(sh *shell) tuning.Runner {
	if f.Redis == nil {
		return simulator()
	}
	logger := slog.New(slog.NewTextHandler(sh.log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	return tuning.Runner{Workers: 1, Run: func(ctx context.Context, c sim.Config) (*sim.Result, error) {
		result, err := live.Run(ctx, *f.Redis, c, logger)
		if err != nil {
			return nil, fmt.Errorf("--redis: %w", err)
		}
		if late := result.Duration - c.Traffic.Duration; late > c.Traffic.Duration/20+10*time.Millisecond {
			fmt.Fprintf(sh.log, "This machine could not keep up: the load took %v longer than planned.\n", late.Round(time.Millisecond))
		}
		return result, nil
	}}
}
