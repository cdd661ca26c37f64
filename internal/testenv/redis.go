package testenv

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

const snapshotFile = "dump.rdb"

// Redis is one real server. Stop, Kill, Pause and Resume come from its Process.
// It saves nothing unless Snapshot is called.
type Redis struct {
	*Process

	// Addr is the server's host:port. It survives restarts.
	Addr string
	// URL is redis://Addr, or rediss://Addr with TLS.
	URL string
	// Certs is nil unless the server speaks TLS.
	Certs *Certs

	t     testing.TB
	dir   string
	args  []string
	admin *redis.Client
}

// StartRedis starts a server and waits until it is ready. Extra arguments go to
// redis-server, as in StartRedis(t, "--maxmemory", "2mb").
func StartRedis(t testing.TB, extraArgs ...string) *Redis {
	t.Helper()
	return startServer(t, nil, func(r *Redis) []string {
		return append(r.baseArgs(), extraArgs...)
	})
}

// StartRedisTLS is StartRedis for a server that speaks only TLS. It asks for no
// client certificate unless given "--tls-auth-clients", "yes".
func StartRedisTLS(t testing.TB, extraArgs ...string) *Redis {
	t.Helper()
	return StartRedisWithCerts(t, NewCerts(t), extraArgs...)
}

// StartRedisWithCerts is StartRedisTLS with a given certificate.
func StartRedisWithCerts(t testing.TB, certs *Certs, extraArgs ...string) *Redis {
	t.Helper()
	return startServer(t, certs, func(r *Redis) []string {
		return slices.Concat(r.baseArgs(), r.tlsArgs(), extraArgs)
	})
}

func (r *Redis) tlsArgs() []string {
	if r.Certs == nil {
		return nil
	}
	return []string{
		"--port", "0", "--tls-port", portOf(r.Addr), "--tls-auth-clients", "no", "--tls-replication", "yes",
		"--tls-cert-file", r.Certs.CertFile, "--tls-key-file", r.Certs.KeyFile,
		"--tls-ca-cert-file", r.Certs.CAFile,
	}
}

// startServer tries other ports if some unrelated program wins the race for one.
func startServer(t testing.TB, certs *Certs, args func(*Redis) []string) *Redis {
	t.Helper()
	for attempt := 1; ; attempt++ {
		r := &Redis{Addr: FreeAddr(t), Certs: certs, t: t, dir: t.TempDir()}
		r.URL = "redis://" + r.Addr
		if certs != nil {
			r.URL = "rediss://" + r.Addr
		}
		r.args = args(r)
		if r.launch() {
			r.admin = r.Client()
			return r
		}
		if attempt == 5 || !strings.Contains(r.Output(), "Address already in use") {
			t.Fatalf("Redis did not start:\n%s", r.Output())
		}
	}
}

func (r *Redis) baseArgs() []string {
	return []string{
		"--bind", loopback, "--port", portOf(r.Addr), "--dir", r.dir,
		"--save", "", "--dbfilename", snapshotFile, "--repl-diskless-sync-delay", "0",
	}
}

// launch learns of readiness from the server's log, since an answer on the port
// could come from another program, and may need a password.
func (r *Redis) launch() (ready bool) {
	r.t.Helper()
	r.Process = StartProcess(r.t, exec.Command(needRedis(r.t), r.args...))
	Eventually(r.t, "Redis to start", func() bool {
		log := r.Output()
		ready = strings.Contains(log, "eady to accept connections") || strings.Contains(log, "Sentinel ID is")
		return ready || r.Exited()
	})
	return ready
}

// Options returns go-redis's default options for this server, for a test to adjust.
func (r *Redis) Options() *redis.Options {
	options := &redis.Options{Addr: r.Addr}
	if r.Certs != nil {
		options.TLSConfig = r.Certs.Config()
	}
	return options
}

// Client returns a new client with default options, closed when the test ends.
func (r *Redis) Client() *redis.Client {
	client := redis.NewClient(r.Options())
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Snapshot saves the data, for RestartFromSnapshot.
func (r *Redis) Snapshot() {
	r.t.Helper()
	r.do("SAVE")
}

// Restart kills the server if it is running, and starts it empty on the same port.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Kill()
	check(r.t, os.RemoveAll(filepath.Join(r.dir, snapshotFile)))
	r.RestartFromSnapshot()
}

// RestartFromSnapshot is Restart with the data as of the last Snapshot.
func (r *Redis) RestartFromSnapshot() {
	r.t.Helper()
	r.Kill()
	if !r.launch() {
		r.t.Fatalf("Redis did not restart:\n%s", r.Output())
	}
}

// do runs a command that must succeed.
func (r *Redis) do(args ...any) {
	r.t.Helper()
	if err := r.admin.Do(r.t.Context(), args...).Err(); err != nil {
		r.t.Fatalf("%v on %s: %v", args, r.Addr, err)
	}
}

// says reports whether a command succeeds with want in its answer.
func (r *Redis) says(want string, args ...any) bool {
	answer, err := r.admin.Do(r.t.Context(), args...).Text()
	return err == nil && strings.Contains(answer, want)
}

func (r *Redis) isPrimary() bool {
	return !r.Exited() && r.says("role:master", "INFO", "replication")
}

func (r *Redis) awaitReplication() {
	r.t.Helper()
	Eventually(r.t, "the replica to sync", func() bool {
		return r.says("master_link_status:up", "INFO", "replication")
	})
}

func needRedis(t testing.TB) string {
	t.Helper()
	return Need(t, cmp.Or(os.Getenv("WEIR_TEST_REDIS"), "redis-server"))
}
