package server_test

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/weir/weir/cmd/weir/internal/server"
	"github.com/weir/weir/internal/testenv"
)

const roomy = "rules: [{name: api, limits: 1000/day}]"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A running server has been given flags as on the command line.
type running struct {
	addr, logFile string
	// stop begins the drain, and done is closed when Run has returned.
	stop context.CancelFunc
	done chan struct{}
}

func serve(t testing.TB, policy string, flags ...string) running {
	t.Helper()
	dir := t.TempDir()
	policyFile := filepath.Join(dir, "limits.yaml")
	check(t, os.WriteFile(policyFile, []byte(policy), 0o600))
	ctx, stop := context.WithCancel(t.Context())
	s := running{testenv.FreeAddr(t), filepath.Join(dir, "log"), stop, make(chan struct{})}
	var config server.Config
	_, err := kong.Must(&config).Parse(append([]string{"--policy", policyFile, "--listen", s.addr}, flags...))
	check(t, err)
	log, err := os.Create(s.logFile)
	check(t, err)
	go func() {
		defer close(s.done)
		defer log.Close()
		if err := server.Run(ctx, config, slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-s.done })
	testenv.Eventually(t, "the server", func() bool { return t.Failed() || strings.Contains(s.log(t), "serving") })
	return s
}

func proxyTo(t testing.TB, app http.HandlerFunc, policy string, flags ...string) running {
	t.Helper()
	upstream := httptest.NewServer(app)
	t.Cleanup(upstream.Close)
	return serve(t, policy, append(flags, "--upstream", upstream.URL)...)
}

func (s running) log(t testing.TB) string {
	text, err := os.ReadFile(s.logFile)
	check(t, err)
	return string(text)
}

func http2Client(t testing.TB) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// A client writes raw bytes, so that it can be as slow or as wrong as it likes.
type client struct {
	t testing.TB
	net.Conn
	in *bufio.Reader
}

func (s running) dial(t testing.TB) client {
	t.Helper()
	conn, err := net.Dial("tcp", s.addr)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return client{t, conn, bufio.NewReader(conn)}
}

// head returns a request up to its body, given its method and target, then its headers.
func head(start string, headers ...string) string {
	return strings.Join(append([]string{start + " HTTP/1.1", "Host: example.test"}, headers...), "\r\n") + "\r\n\r\n"
}

// send ignores errors: a server may hang up on a request before its end.
func (c client) send(text string) client {
	_, _ = io.WriteString(c, text)
	return c
}

type answer struct {
	status int
	header http.Header
	body   string
}

// answer reads the next response but for 100 Continue.
func (c client) answer() answer {
	c.t.Helper()
	resp, err := http.ReadResponse(c.in, nil)
	check(c.t, err)
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusContinue {
		return c.answer()
	}
	body, _ := io.ReadAll(resp.Body) // the server may hang up on an unread request
	return answer{resp.StatusCode, resp.Header, string(body)}
}

func (c client) expect(status int, inBody string) answer {
	c.t.Helper()
	got := c.answer()
	if got.status != status || !strings.Contains(got.body, inBody) {
		c.t.Errorf("got %d %q, want %d with %q", got.status, got.body, status, inBody)
	}
	return got
}

// await reads up to a line that starts with text.
func (c client) await(text string) {
	c.t.Helper()
	for {
		line, err := c.in.ReadString('\n')
		check(c.t, err)
		if strings.HasPrefix(line, text) {
			return
		}
	}
}

func (c client) expectHangUp() {
	c.t.Helper()
	if _, err := io.Copy(io.Discard, c.in); os.IsTimeout(err) {
		c.t.Error("the connection stays open")
	}
}
