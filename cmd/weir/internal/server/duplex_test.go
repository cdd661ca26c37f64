package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

func chunk(text string) string { return fmt.Sprintf("%x\r\n%s\r\n", len(text), text) }

func TestAnUpstreamThatAnswersFirstGetsTheWholeBody(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		fmt.Fprintln(w, "ready")
		_ = control.Flush()
		n, err := io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, "got", n, err)
	}, roomy)
	piece := strings.Repeat("x", 10_000)
	for framing, body := range map[string][2]string{
		"Content-Length: 100000":     {piece, strings.Repeat(piece, 9)},
		"Transfer-Encoding: chunked": {chunk(piece), strings.Repeat(chunk(piece), 9) + chunk("")},
	} {
		c := s.dial(t).send(head("POST /", framing) + body[0])
		c.await("ready")
		c.send(body[1]).await("got 100000 <nil>")
	}
}

func TestTheRestOfAnUnreadBodyIsNoRequest(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	s := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusForbidden)
	}, roomy)
	rest := head("GET /inner")
	for _, start := range []string{
		head("POST /", fmt.Sprint("Content-Length: ", 1+len(rest))) + "x",
		head("POST /", "Transfer-Encoding: chunked") + fmt.Sprintf("1\r\nx\r\n%x\r\n", len(rest)),
	} {
		c := s.dial(t).send(start)
		c.expect(http.StatusForbidden, "")
		c.send(rest).expectHangUp()
	}
	if n, log := requests.Load(), s.log(t); n != 2 || strings.Contains(log, "panic") {
		t.Errorf("the upstream got %d requests, want 2. The log:\n%s", n, log)
	}
}

func TestBusyStreamsAreNotCutOff(t *testing.T) {
	t.Parallel()
	piece := strings.Repeat("x", 16<<10)
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		for range 4 {
			_, _ = io.WriteString(flushing{w}, piece)
		}
	}, "rules: [{name: api, limits: 1M/s}]")
	for range 8 {
		t.Run("a client", func(t *testing.T) {
			t.Parallel()
			c := s.dial(t)
			for range *exchanges / 2 {
				if got := c.send(head("POST /", "Content-Length: 5000") + piece[:5000]).answer(); len(got.body) != 4*len(piece) {
					t.Fatalf("got %d with %d bytes", got.status, len(got.body))
				}
			}
		})
	}
}

func TestAnUpstreamsRefusalSurvivesItsHangUp(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprint(conn, "HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: 7\r\n\r\nno room") // or the next request could take the connection
			_ = conn.Close()
		}
	}, roomy)
	upload := head("POST /", "Content-Length: 4000000") + strings.Repeat("x", 4_000_000)
	for range 30 {
		c := s.dial(t)
		_, err := io.WriteString(c, upload)
		check(t, err)
		c.expect(http.StatusForbidden, "no room")
	}
}

func TestAnUpstreamsRefusalReachesAnHTTP2Upload(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		w.WriteHeader(http.StatusForbidden)
	}, "rules: [{name: api, limits: 1M/s}]")
	client, upload := http2Client(t), strings.Repeat("x", 200<<10)
	for range *exchanges / 2 {
		resp, err := client.Post("http://"+s.addr, "text/plain", strings.NewReader(upload))
		check(t, err)
		if check(t, resp.Body.Close()); resp.StatusCode != http.StatusForbidden {
			t.Fatalf("got %d", resp.StatusCode)
		}
	}
}
