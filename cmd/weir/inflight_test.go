package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

// manualYAML returns the first policy of a page of the manual.
func manualYAML(t *testing.T, page string) string {
	t.Helper()
	_, rest, _ := strings.Cut(shipped(t, page), "```yaml\n")
	yaml, _, _ := strings.Cut(rest, "```")
	return yaml
}

func TestAKilledProxysSlotsAreFreedAndTheOthersKept(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(upstream.Close)
	redis, policyFile := testenv.StartRedis(t), tempFile(t, "limits.yaml", manualYAML(t, "docs/in-flight.md"))
	var fleet []instance
	for range 3 {
		fleet = append(fleet, serve(t, policyFile, "--redis", redis.URL, "--max-wait", "5s", "--upstream", upstream.URL))
	}
	// export returns a stream that lasts until it is closed, or nil if it is denied.
	export := func(w instance) io.Closer {
		response, err := http.Post("http://"+w.listen+"/v1/orgs/initech/exports", "", nil)
		check(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		if response.StatusCode == http.StatusOK {
			return response.Body
		}
		body, _ := io.ReadAll(response.Body)
		contains(t, string(body), "too_many_in_flight", "requests in progress")
		return nil
	}

	survivor := export(fleet[0])
	if survivor == nil || export(fleet[1]) == nil || export(fleet[1]) == nil || export(fleet[2]) != nil {
		t.Fatal("the fleet did not admit exactly three")
	}
	contains(t, fleet[2].query(t, "usage", "exports", "initech"), "3 at once")
	contains(t, fleet[2].query(t, "explain", "exports", "initech"), "at its limit of 3 at once")
	contains(t, strings.Join(strings.Fields(fleet[2].query(t, "reset", "exports", "initech")), " "), "kept 3 of 3 at once")
	fleet[1].Kill()
	killed := time.Now()
	testenv.Eventually(t, "a slot of the killed node", func() bool { return export(fleet[2]) != nil })
	took := time.Since(killed)
	if t.Logf("a slot was free %v after the kill", took); took > 6*time.Second {
		t.Error("want at most 6 s")
	}
	testenv.Eventually(t, "its other slot", func() bool { return export(fleet[2]) != nil })

	time.Sleep(time.Until(killed.Add(6 * time.Second))) // by when the survivor's would have expired too
	if export(fleet[2]) != nil {
		t.Fatal("a stream on a live node has lost its slot")
	}
	contains(t, fetch(t, "GET", "http://"+fleet[2].admin+"/metrics").body, `weir_in_flight{fleet="weir",rule="exports"} 2`)
	check(t, survivor.Close())
	testenv.Eventually(t, "the slot of a client that hung up", func() bool { return export(fleet[2]) != nil })

	contains(t, fleet[0].query(t, "override", "exports", "initech", "--limit", "{in_flight: 4}"), "{in_flight: 4}")
	testenv.Eventually(t, "an override's fourth slot on another node", func() bool { return export(fleet[2]) != nil })
	if export(fleet[0]) != nil {
		t.Error("the override admitted a fifth")
	}
	contains(t, fleet[0].query(t, "override", "exports", "initech", "--limit", "500/hour"), "{in_flight: 3}.")
}

func TestAProxiedWebSocketHoldsItsSlot(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffers, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		_, _ = io.Copy(conn, buffers)
	}))
	t.Cleanup(upstream.Close)
	w := serve(t, tempFile(t, "limits.yaml", "rules: [{name: sockets, limits: {in_flight: 1}}]"), "--upstream", upstream.URL)
	// open returns nil if it is denied.
	open := func() io.ReadWriteCloser {
		request, _ := http.NewRequest(http.MethodGet, "http://"+w.listen, nil)
		request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		t.Cleanup(func() { _ = response.Body.Close() })
		socket, _ := response.Body.(io.ReadWriteCloser)
		return socket
	}
	socket := open()
	if socket == nil || open() != nil {
		t.Fatal("the proxy did not admit exactly one")
	}
	_, err := io.WriteString(socket, "ping")
	check(t, err)
	_, err = io.ReadFull(socket, make([]byte, 4))
	check(t, err)
	check(t, socket.Close())
	testenv.Eventually(t, "the slot of a closed socket", func() bool { return open() != nil })
}

func TestForwardAuthRefusesAPolicyWithACap(t *testing.T) {
	t.Parallel()
	r := run(t, nil, "serve", "--policy", tempFile(t, "limits.yaml", manualYAML(t, "docs/in-flight.md")), "--listen", testenv.FreeAddr(t))
	contains(t, r.stderr, `rule "exports": in_flight needs to see a request end`)
}
