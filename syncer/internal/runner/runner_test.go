package runner

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestRunnerBoundsStrandedCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Runner
		hang := make(chan struct{})
		defer close(hang)
		try := func(work func() error, want error) {
			t.Helper()
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			if err := r.Run(ctx, work, nil); !errors.Is(err, want) {
				t.Fatalf("got %v, want %v", err, want)
			}
		}
		silent, answering := func() error { <-hang; return nil }, func() error { return nil }
		for range MaxStranded {
			try(answering, nil)
			try(silent, context.DeadlineExceeded)
		}
		try(answering, ErrSilent)
		hang <- struct{}{}
		synctest.Wait()
		try(silent, context.DeadlineExceeded)
		try(answering, ErrSilent)
		time.Sleep(StrandedFor)
		try(answering, nil)
	})
}
