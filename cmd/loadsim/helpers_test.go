package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	sample   = "testdata/requests.csv"
	policies = "testdata/limits.yaml"
	// brief is a load that is over its limit, and quick to simulate.
	brief = " --limit 200/s --load 600 --duration 3s "
)

type outcome struct {
	status   int
	out, log string
}

// loadsim runs a command line, split at spaces and followed by any other arguments.
func loadsim(t *testing.T, input, line string, more ...string) outcome {
	t.Helper()
	var out, log strings.Builder
	status := execute(t.Context(), append(strings.Fields(line), more...), &shell{in: strings.NewReader(input), out: &out, log: &log})
	return outcome{status, out.String(), log.String()}
}

func succeed(t *testing.T, line string, more ...string) string {
	t.Helper()
	got := loadsim(t, "", line, more...)
	if got.status != 0 {
		t.Fatalf("loadsim %s: status %d\n%s", line, got.status, got.log)
	}
	return got.out
}

// A score is the JSON of a run, or of a point in a sweep.
type score struct {
	Requests, Keys, Offered, Admitted, Exact, Excess, Waited, Fallbacks int64

	Error          float64
	StoreOps       int64 `json:"store_ops"`
	Nodes          int
	Mode           string
	MaxWaitMS      float64 `json:"max_wait_ms"`
	Tolerance      float64
	SyncIntervalMS float64 `json:"sync_interval_ms"`
	DurationMS     float64 `json:"duration_ms"`
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %q", err, text)
	}
	return value
}

func scoreOf(t *testing.T, line string, more ...string) score {
	t.Helper()
	return decode[score](t, succeed(t, line+" --json", more...))
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
