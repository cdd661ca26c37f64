// Package testenv gives tests the real things that Weir runs beside: Redis alone,
// under Sentinel and as a Cluster, certificates, and a network that fails on demand.
//
// Everything listens on loopback and ends with the test that started it, even if
// the test binary is killed. Helpers fail the test rather than return errors, so
// call them from the test's own goroutine, and not in a testing/synctest bubble.
// Only tests may import this package, and only on Unix.
//
// Set WEIR_TEST_REDIS to another server binary, such as valkey-server, to run the
// whole suite on it.
package testenv

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

const (
	loopback = "127.0.0.1"

	// patience is long because only a failing test spends it, and Sentinel stands
	// still for 30 s after the machine has stalled.
	patience     = time.Minute
	pollInterval = 10 * time.Millisecond
)

// Need returns the path of a program. Where it is missing the test is skipped,
// unless CI is set: there it fails.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	if err == nil {
		return path
	}
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI may not skip: %v", program, err)
	}
	skip(t, program+" is not installed")
	return ""
}

// Trace returns the path of a recorded trace in ../shared/traces, beside the
// repository. Traces are not distributed with Weir, so an absent one skips the
// test even under CI.
func Trace(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(t), "..", "shared", "traces", name)
	if _, err := os.Stat(path); err != nil {
		skip(t, "there is no trace at "+path)
	}
	return path
}

// Root returns the repository's root, searching up from the working directory.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	check(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "testenv")); err == nil {
			return dir
		}
	}
	t.Fatal("the working directory is outside the repository")
	return ""
}

// skip also tells the terminal, if there is one: without -v, go test discards all
// the output of a package that passes.
func skip(t testing.TB, reason string) {
	t.Helper()
	if !testing.Verbose() {
		if terminal, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			_, _ = fmt.Fprintf(terminal, "SKIP\t%s: %s\n", t.Name(), reason)
			_ = terminal.Close()
		}
	}
	t.Skip(reason)
}

// Eventually polls until done reports true, and fails the test after a minute.
// The message reads "timed out waiting for <what>".
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for !done() {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
		time.Sleep(pollInterval)
	}
}

// Ports come from below the kernel's ephemeral range, so that no outgoing
// connection or ":0" listener takes one while its server is down. Each has a twin,
// portCount higher, which its test holds as a lock that other processes can see.
// The port 10,000 higher is left for a Cluster's bus, which Redis 6.2 cannot move.
const (
	firstPort = 10000
	portCount = 5000
)

// FreeAddr returns a loopback host:port that is free for TCP and UDP. No other
// call, in any process, returns it until the test ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		lock, err := net.Listen("tcp", loopbackAddr(port+portCount))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if addr := loopbackAddr(port); isFree(addr) {
			return addr
		}
	}
	t.Fatal("found no free loopback port")
	return ""
}

func isFree(addr string) bool {
	tcp, err := net.Listen("tcp", addr)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", addr)
	return err == nil && udp.Close() == nil
}

func loopbackAddr(port int) string {
	return net.JoinHostPort(loopback, strconv.Itoa(port))
}

func portOf(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
