package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/weir/weir/sim"
)

type outputFlags struct {
	JSON bool   `help:"Print one JSON object in place of the text."`
	HTML string `placeholder:"FILE" help:"Also write a page with charts, which opens offline."`
}

func (f *outputFlags) apply(sh *shell, _ *sim.Config) error { return sh.checkOutput("html", f.HTML) }

// A printable is a report with a form for people and one for programs.
type printable interface {
	WriteText(io.Writer) error
	WriteJSON(io.Writer) error
}

func (f *outputFlags) print(sh *shell, p printable) error {
	if f.JSON {
		return p.WriteJSON(sh.out)
	}
	return p.WriteText(sh.out)
}

// checkOutput finds a path that cannot be written before the run, rather than after.
func (sh *shell) checkOutput(flag, path string) error {
	if !sh.given[flag] {
		return nil
	}
	if path == "" || strings.HasPrefix(path, "-") || isDir(path) {
		return fmt.Errorf("--%s %q: want a file's name, such as report.%[1]s", flag, path)
	}
	if dir := filepath.Dir(path); !isDir(dir) {
		return fmt.Errorf("--%s %q: there is no directory %s", flag, path, dir)
	}
	return nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// checkNotInput keeps a report from overwriting what it was made from.
func checkNotInput(flag, path string, inputs ...string) error {
	for _, input := range inputs {
		if sameFile(path, input) {
			return fmt.Errorf("--%s %q would overwrite the input: want another file", flag, path)
		}
	}
	return nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// writeFile does nothing without a path.
func writeFile(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o666)
}
