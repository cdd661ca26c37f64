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
		contains(t, string(body), "too_many_in_flight", "3 requests in progress")
		return nil
	}

	survivor := export(fleet[0])
	if survivor == nil || export(fleet[1]) == nil || export(fleet[1]) == nil || export(fleet[2]) != nil {
		t.Fatal("the fleet did not admit exactly three")
	}
	contains(t, fleet[2].query(t, "usage", "exports", "initech"), "3 at once")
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
}

func TestForwardAuthRefusesAPolicyWithACap(t *testing.T) {
	t.Parallel()
	r := run(t, nil, "serve", "--policy", tempFile(t, "limits.yaml", manualYAML(t, "docs/in-flight.md")), "--listen", testenv.FreeAddr(t))
	contains(t, r.stderr, `rule "exports": in_flight needs to see a request end`)
}
