// Package model runs Spin on lease.pml. See README.md.
package model

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

// A fleet is the size of one search. lease.pml explains the fields.
type fleet struct{ nodes, syncs, peerSyncs, limit, window int }

func TestLeasesKeepTheBound(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]fleet{
		"three syncs":  {nodes: 2, syncs: 3, peerSyncs: 1, limit: 2},
		"two nodes":    {nodes: 2, syncs: 2, peerSyncs: 2, limit: 2},
		"three nodes":  {nodes: 3, syncs: 2, peerSyncs: 1, limit: 2},
		"fixed window": {nodes: 2, syncs: 2, peerSyncs: 1, limit: 2, window: 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			report := search(t, f, "0", "-O1")
			// Spin also counts no errors in a search that ran out of depth or memory.
			cutShort := regexp.MustCompile(`not completed|too small|MEMLIM`).MatchString(report)
			if cutShort || !strings.Contains(report, "errors: 0") {
				t.Fatalf("the bound was not proved:\n%s", report)
			}
			t.Log(regexp.MustCompile(`\S+ states, stored`).FindString(report))
		})
	}
}

// Each fleet here is no larger than one for which the bound is proved, so only the flaw
// can be what breaks it.
func TestEachFlawBreaksTheBound(t *testing.T) {
	t.Parallel()
	bucket := fleet{nodes: 1, syncs: 3, limit: 2}
	for flaw, f := range map[string]fleet{
		"TIME_LEASE_FROM_ANSWER":  bucket,
		"APPLY_REPEATED_SYNC":     bucket,
		"APPLY_OVERTAKEN_SYNC":    bucket,
		"REFUND_EXPIRED_LEASE":    bucket,
		"SPEND_RETURNED_TOKENS":   bucket,
		"RELEASE_KEPT_TOKENS":     bucket,
		"COUNT_LEASE_FROM_ANSWER": bucket,
		"TAKE_ABANDONED_ANSWER":   bucket,
		"RESTART_UNDER_OLD_ID":    bucket,
		"IGNORE_OTHER_LEASES":     {nodes: 2, syncs: 1, peerSyncs: 1, limit: 2},
		"SPEND_PAST_WINDOW":       {nodes: 1, syncs: 2, limit: 2, window: 3},
	} {
		t.Run(flaw, func(t *testing.T) {
			t.Parallel()
			if report := search(t, f, flaw, "-O0"); !strings.Contains(report, "assertion violated (exact_used<=") {
				t.Errorf("the search did not break the bound:\n%s", report)
			}
		})
	}
}

// search compiles Spin's verifier for a fleet, and returns the report of its search of
// every state. Optimising the verifier pays only if the search is long.
func search(t *testing.T, f fleet, flaw, optimise string) string {
	t.Helper()
	spin, gcc, dir := testenv.Need(t, "spin"), testenv.Need(t, "gcc"), t.TempDir()
	run := func(program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", cmd, err, out)
		}
		return string(out)
	}
	defines := fmt.Sprintf("-DNODES=%d -DSYNCS=%d -DPEER_SYNCS=%d -DLIMIT=%d -DWINDOW=%d -DFLAW=%s",
		f.nodes, f.syncs, f.peerSyncs, f.limit, f.window, flaw)
	run(spin, append(strings.Fields(defines), "-a", filepath.Join(testenv.Root(t), "allocation/model/lease.pml"))...)
	run(gcc, optimise, "-w", "-DSAFETY", "-DNOREDUCE", "-DMEMLIM=1024", "-o", "pan", "pan.c")
	return run(filepath.Join(dir, "pan"), "-n", "-m100000")
}
