package server_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestOversizedAndMalformedRequestsAreRefused(t *testing.T) {
	t.Parallel()
	s := proxyTo(t, mirror, roomy, "--max-body-bytes", "100")
	chunked := func(size int) string {
		return head("POST /", "Transfer-Encoding: chunked") + fmt.Sprintf("%x\r\n%s\r\n0\r\n\r\n", size, strings.Repeat("x", size))
	}
	for name, c := range map[string]struct {
		request string
		want    int
	}{
		"headers within the limit": {head("GET /", "Big: "+strings.Repeat("x", 31<<10)), 200},
		"headers over it":          {head("GET /", "Big: "+strings.Repeat("x", 40<<10)), 431},
		"a long target":            {head("GET /" + strings.Repeat("x", 40<<10)), 431},
		"a body at the limit":      {chunked(100), 200},
		"a body over it":           {chunked(101), 413},
		"a body declared over it":  {head("POST /", "Content-Length: 101"), 413},
		"no request line":          {"hunter2\r\n\r\n", 400},
		"a bad escape":             {head("GET /hunter2%zz"), 400},
		"a control character":      {head("GET /", "Key: hunter2\x00"), 400},
		"two lengths":              {head("POST /", "Content-Length: 1", "Content-Length: 2") + "ab", 400},
		"a bad chunk":              {head("POST /", "Transfer-Encoding: chunked") + "hunter2\r\n", 400},
	} {
		t.Run(name, func(t *testing.T) { s.dial(t).send(c.request).expect(c.want, "") })
	}
	if log := s.log(t); strings.Contains(log, "hunter2") || strings.Contains(log, "upstream failed") {
		t.Errorf("the log:\n%s", log)
	}
}

func TestSlowClientsAreCutOff(t *testing.T) {
	t.Parallel()
	const policy = "rules: [{name: blocked, match: {path: /blocked}, limits: 0}]"
	s := proxyTo(t, mirror, policy, "--read-timeout", "1s")
	for name, test := range map[string]func(client){
		"silent":     func(client) {},
		"in headers": func(c client) { c.send("GET / HTTP/1.1\r\nHost: ") },
		"in a body":  func(c client) { c.send(head("POST /", "Content-Length: 9")+"x").expect(408, "too slowly") },
		"in a body that nobody reads": func(c client) {
			c.send(head("POST /blocked", "Content-Length: 9")+"x").expect(429, "")
		},
		"dripping a body": func(c client) {
			c.send(head("POST /", "Content-Length: 9000"))
			go c.drip("x", 9000)
			c.expect(408, "too slowly")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := s.dial(t)
			test(c)
			c.expectHangUp()
		})
	}
	t.Run("but not one that keeps the pace", func(t *testing.T) {
		t.Parallel()
		c := s.dial(t).send(head("POST /", fmt.Sprint("Content-Length: ", 30<<10)))
		c.drip(strings.Repeat("x", 1<<10), 30)
		c.expect(200, "xxx")
	})
}

// drip sends a piece 20 times a second.
func (c client) drip(piece string, times int) {
	for range times {
		if _, err := c.Write([]byte(piece)); err != nil {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func TestClientThatStopsReadingFreesTheUpstream(t *testing.T) {
	t.Parallel()
	freed := make(chan struct{})
	proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
		defer close(freed)
		block := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}, roomy, "--write-timeout", "100ms").dial(t).send(head("GET /"))
	select {
	case <-freed:
	case <-time.After(time.Minute):
		t.Error("the upstream is still held")
	}
}

func TestHTTP2ClientsAreBoundedToo(t *testing.T) {
	t.Parallel()
	freed := make(chan struct{})
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			mirror(w, r)
			return
		}
		defer close(freed)
		block := make([]byte, 64<<10)
		for err := error(nil); err == nil; {
			_, err = w.Write(block)
		}
	}, roomy, "--read-timeout", "1s", "--write-timeout", "1s")
	client := http2Client(t)

	unread, err := client.Get("http://" + s.addr)
	check(t, err)
	defer unread.Body.Close()
	silence, _ := io.Pipe()
	slow, err := client.Post("http://"+s.addr, "text/plain", silence)
	check(t, err)
	defer slow.Body.Close()
	if slow.StatusCode != http.StatusRequestTimeout {
		t.Errorf("a silent body got %d", slow.StatusCode)
	}
	select {
	case <-freed:
	case <-time.After(time.Minute):
		t.Error("a response that nobody reads still holds the upstream")
	}
}
