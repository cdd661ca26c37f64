package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	progressSteps = 1000
	// progressAfter keeps a bar from flashing by in a short run.
	progressAfter = 500 * time.Millisecond
)

// isTerminal takes a reader or a writer.
func isTerminal(stream any) bool {
	file, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd()))
}

// showProgress sets a hook to draw a bar, if there is a terminal to draw it on.
func (sh *shell) showProgress(label string, hook *func(done float64)) (erase func()) {
	if !isTerminal(sh.log) {
		return func() {}
	}
	began := time.Now()
	bar := progressbar.NewOptions(progressSteps,
		progressbar.OptionSetWriter(sh.log),
		progressbar.OptionSetDescription(label),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)
	*hook = func(done float64) {
		if time.Since(began) > progressAfter {
			_ = bar.Set(min(int(done*progressSteps), progressSteps-1)) // a bar is not worth failing for
		}
	}
	return func() { _ = bar.Finish() }
}
