package main

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func TestCallsAreChargedWhatTheyUsed(t *testing.T) {
	const chat = `{"messages":[],"max_tokens":500}` // 8 tokens, and 500
	for name, c := range map[string]struct {
		request, kind, answer string
		status                int
		charged               int64
	}{
		"under the estimate": {chat, "application/json", "{\n\"usage\": {\"total_tokens\": 30}\n}", 200, 30},
		"over the estimate":  {chat, "application/json", `{"usage":{"total_tokens":900}}`, 200, 900},
		"streamed":           {chat, "text/event-stream", "data: {\"usage\":null}\n\ndata: {\"usage\":{\"total_tokens\":70}}\n\ndata: [DONE]\n\n", 200, 70},
		"no usage reported":  {chat, "text/event-stream", "data: [DONE]\n\n", 200, 508},
		"the model fails":    {chat, "text/plain", "down", 500, 0},
		"past the budget":    {`{"max_tokens":300000}`, "", "", 429, 0},
		"several answers":    {`{"max_tokens":500,"n":8,"N":1}`, "text/event-stream", "data: [DONE]\n\n", 200, 4007},
		"too many answers":   {`{"max_tokens":2147483647,"n":2147483647}`, "", "", 429, 0},
		"a negative bound":   {`{"max_tokens":-1}`, "", "", 400, 0},
		"too large":          {strings.Repeat(" ", maxBody+1), "", "", 413, 0},
	} {
		t.Run(name, func(t *testing.T) {
			model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); string(body) != c.request {
					t.Errorf("the model got %.40q", body)
				}
				w.Header().Set("Content-Type", c.kind)
				w.WriteHeader(c.status)
				_, _ = io.WriteString(w, c.answer)
			}))
			defer model.Close()
			upstream, _ := url.Parse(model.URL)
			n := start(t)

			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/v1/chat/completions", strings.NewReader(c.request))
			r.Header.Set("Authorization", "Bearer demo")
			newProxy(n, upstream).ServeHTTP(w, r)

			if w.Code != c.status || c.answer != "" && w.Body.String() != c.answer {
				t.Errorf("got %d %q, want %d %q", w.Code, w.Body, c.status, c.answer)
			}
			if got := usedToday(t, n); got != c.charged {
				t.Errorf("charged %d tokens, want %d", got, c.charged)
			}
		})
	}
}

func TestUsageIsChargedThoughTheClientHangsUp(t *testing.T) {
	model := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: {\"usage\":{\"total_tokens\":9000}}\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	defer model.Close()
	upstream, _ := url.Parse(model.URL)
	n := start(t)
	front := httptest.NewServer(newProxy(n, upstream))

	r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, front.URL+"/v1/chat/completions", strings.NewReader("{}"))
	r.Header.Set("Authorization", "Bearer demo")
	resp, err := front.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := bufio.NewReader(resp.Body).ReadString('\n'); err != nil {
		t.Error(err)
	}
	_ = resp.Body.Close()
	front.Close() // waits for the handler

	if got := usedToday(t, n); got != 9000 {
		t.Errorf("charged %d tokens, want 9000", got)
	}
}

func start(t *testing.T) *node.Node {
	if left := time.Until(time.Now().Truncate(policy.Day).Add(policy.Day)); left < 5*time.Second {
		time.Sleep(left) // the daily quota is about to reset
	}
	p, err := policy.Load("limits.yaml")
	if err != nil {
		t.Fatal(err)
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func usedToday(t *testing.T, n *node.Node) int64 {
	rule, err := n.Rule("tokens")
	if err != nil {
		t.Fatal(err)
	}
	usage, err := rule.Usage(t.Context(), "demo")
	if err != nil {
		t.Fatal(err)
	}
	return usage[1].Used
}
