package fleettest

import (
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func openFiles(t *testing.T) int {
	t.Helper()
	files, err := os.ReadDir("/dev/fd")
	Must(t, err)
	return len(files)
}

// This test counts the process's goroutines and sockets, so it runs alone.
func TestCloseIsPromptAndLeaksNothing(t *testing.T) {
	up, down := testenv.StartRedis(t).Addr, testenv.FreeAddr(t)
	config := ConfigOf(t, ExactRule("api", "{rate: 100/s}"))
	config.MaxWait, config.Logger = 100*time.Millisecond, slog.New(slog.DiscardHandler)
	goroutines, files := goleak.IgnoreCurrent(), openFiles(t)

	Together(20, func(worker int) Tally {
		for range 5 {
			if worker%2 == 0 {
				_ = useAndClose(t, config, up) // on a busy machine, even this Redis may be too slow
			} else if useAndClose(t, config, down) == nil {
				t.Error("Close did not say that its spending went unreported")
			}
		}
		return Tally{}
	})
	defer func() { Must(t, goleak.Find(goroutines)) }()
	Within(t, time.Second, "goroutines and sockets to end", func() bool {
		return goleak.Find(goroutines) == nil && openFiles(t) <= files
	})
}

// useAndClose returns what Close did.
func useAndClose(t *testing.T, config node.Config, addr string) error {
	config.Redis = redis.NewClient(&redis.Options{Addr: addr})
	defer config.Redis.Close()
	n, err := node.New(config)
	if err != nil {
		t.Error(err)
		return err
	}
	if api, err := n.Rule("api"); err != nil {
		t.Error(err)
	} else {
		Send(5, func(int) node.Decision { return api.Allow(t.Context(), Customer) })
	}
	began := time.Now()
	first, second := n.Close(), n.Close()
	if took := time.Since(began); took > time.Second+Slack || !errors.Is(second, first) || n.Status().Mode != node.ModeClosed {
		t.Errorf("Close took %v, returned %v and then %v, and left the node %s", took, first, second, n.Status().Mode)
	}
	return first
}
