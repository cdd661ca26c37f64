package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/internal/testenv"
)

// mirror answers with the request that it got.
func mirror(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	w.Header().Set("X-RateLimit-Limit", "7")
	w.Header()["Content-Type"] = nil
	fmt.Fprintf(w, "%s %s%s %v %s", r.Method, r.Host, r.RequestURI, r.Header, body)
}

// echo accepts any upgrade, and then returns what it is sent.
func echo(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Upgrade") == "" {
		return
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", r.Header.Get("Upgrade"))
	_, _ = io.Copy(conn, buffered)
}

func (s running) webSocket(t *testing.T) client {
	c := s.dial(t).send(head("GET /", "Connection: Upgrade", "Upgrade: websocket"))
	c.expect(http.StatusSwitchingProtocols, "")
	return c
}

func TestProxyPassesRequestsUntilTheLimit(t *testing.T) {
	t.Parallel()
	c := proxyTo(t, mirror, "rules: [{name: api, limits: 2/day}]").dial(t)
	for _, expect := range []string{"Expect: 100-continue", "Accept: */*"} {
		got := c.send(head("PUT /a%2Fb?c=d", "Content-Length: 4", expect)+"body").expect(200, "PUT example.test/a%2Fb?c=d")
		if !strings.HasSuffix(got.body, " body") || fmt.Sprint(got.header["X-Ratelimit-Limit"], got.header["Content-Type"]) != "[2] []" {
			t.Errorf("with %s: %+v", expect, got)
		}
	}
	c.send(head("GET /")).expect(429, "rate_limit_exceeded")
}

func TestUpstreamHearsOnlyWhatCanBeBelieved(t *testing.T) {
	t.Parallel()
	claims := head("GET /", "X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", "X-Real-IP: 192.0.2.1", "X-RateLimit-Degraded: forged")
	const degrade = "rules: [{name: api, limits: 1/day, on_breach: degrade}]"
	proxyTo(t, mirror, degrade, "--trusted-proxy", "127.0.0.0/8").dial(t).send(claims).expect(200,
		"map[X-Forwarded-For:[192.0.2.1, 127.0.0.1] X-Forwarded-Host:[example.test] X-Forwarded-Proto:[https] X-Real-Ip:[192.0.2.1]]")
	direct := proxyTo(t, mirror, degrade).dial(t)
	direct.send(claims).expect(200, "map[X-Forwarded-For:[127.0.0.1] X-Forwarded-Host:[example.test] X-Forwarded-Proto:[http]]")
	direct.send(claims).expect(200, "X-Ratelimit-Degraded:[api]")
}

func TestUpstreamConnectionsAreReused(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr) }, roomy)
	connections := map[string]bool{}
	for range 20 {
		connections[s.dial(t).send(head("GET /")).expect(200, "127.0.0.1").body] = true
	}
	if len(connections) > 5 {
		t.Errorf("20 clients in turn took %d connections", len(connections))
	}
}

func TestStreamsAndWebSocketsOutliveTheTimeouts(t *testing.T) {
	t.Parallel()
	const timeout = time.Second
	flags := []string{"--read-timeout", timeout.String(), "--write-timeout", timeout.String()}
	proceed := make(chan struct{})
	stream := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, "data: first")
		_ = http.NewResponseController(w).Flush()
		select {
		case <-proceed:
			fmt.Fprintln(w, "data: second")
		case <-r.Context().Done():
		}
	}, roomy, flags...).dial(t).send(head("POST /", "Content-Length: 2") + "{}")
	stream.await("data: first")
	socket := proxyTo(t, echo, roomy, flags...).webSocket(t)

	time.Sleep(timeout * 3 / 2) // the silence is what is tested
	close(proceed)
	stream.await("data: second")
	socket.send("ping\n").await("ping")
}

func TestNoTunnelToHTTP2(t *testing.T) {
	t.Parallel()
	proxyTo(t, echo, roomy).dial(t).send(head("GET /", "Connection: Upgrade", "Upgrade: H2C")).expect(200, "")
}

func TestDrainWaitsForWebSocketsUntilItsTimeout(t *testing.T) {
	t.Parallel()
	patient := proxyTo(t, echo, roomy, "--drain-timeout", "1h")
	socket := patient.webSocket(t)
	patient.stop()
	testenv.Eventually(t, "the drain", func() bool { return strings.Contains(patient.log(t), "draining") })
	socket.send("ping\n").await("ping")
	check(t, socket.Close())
	<-patient.done

	hasty := proxyTo(t, echo, roomy, "--drain-timeout", "50ms")
	socket = hasty.webSocket(t)
	hasty.stop()
	socket.expectHangUp()
}

func TestUpstreamFailuresAreToldApartAndLogNoKey(t *testing.T) {
	t.Parallel()
	garbled := func(w http.ResponseWriter, r *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprintf(conn, "%s\r\n\r\n", r.RequestURI)
			_ = conn.Close()
		}
	}
	silent := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	for s, status := range map[*running]int{
		new(serve(t, roomy, "--upstream", "http://"+testenv.FreeAddr(t))): 502,
		new(proxyTo(t, garbled, roomy)):                                   502,
		new(proxyTo(t, silent, roomy, "--upstream-timeout", "50ms")):      504,
	} {
		got := s.dial(t).send(head("GET /hunter2?key=hunter2")).expect(status, "The upstream did not answer")
		if log := s.log(t); !strings.Contains(log, "the upstream failed") || strings.Contains(log, "hunter2") || got.header["Ratelimit"] == nil {
			t.Errorf("headers %v, and the log:\n%s", got.header, log)
		}
	}
}

func TestOnlyVerifiedTokensGiveAKey(t *testing.T) {
	t.Parallel()
	secret := strings.Repeat("s", 32)
	c := serve(t, "rules: [{name: api, key: 'jwt:sub', limits: 1/day}]", "--jwt-secret", secret+"\n", "--jwt-issuer", "us").dial(t)
	for _, step := range []struct {
		secret, issuer string
		want           int
	}{{secret + "x", "us", 401}, {secret, "them", 401}, {secret, "us", 200}, {secret, "us", 429}} {
		claims := jwt.MapClaims{"sub": "ada", "iss": step.issuer, "exp": time.Now().Add(time.Hour).Unix()}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(step.secret))
		check(t, err)
		c.send(head("GET /", "Authorization: Bearer "+token)).expect(step.want, "")
	}
}

func BenchmarkProxy(b *testing.B) {
	c := proxyTo(b, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "ok") }, "rules: [{name: api, limits: 100M/s}]").dial(b)
	check(b, c.SetDeadline(time.Time{}))
	request := head("GET /")
	b.ReportAllocs()
	for b.Loop() {
		c.send(request).expect(200, "ok")
	}
}
