package server_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

const (
	budget   = 5_000_000
	estimate = 16_000

	chatText    = `{"choices":[{"delta":{"content":"a"},"finish_reason":null}],"usage":null}`
	geminiEarly = `{"candidates":[{"content":{"parts":[{"text":"a"}]}}],"usageMetadata":{"promptTokenCount":10,"totalTokenCount":10}}`
	geminiLast  = `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":10,"cachedContentTokenCount":8,` +
		`"candidatesTokenCount":996,"thoughtsTokenCount":1000,"totalTokenCount":2006}}`
	geminiStream = "POST /v1beta/models/gemini:streamGenerateContent?alt=sse"
)

// budgetRecipes returns the manual's policy, in a day that is not about to end.
func budgetRecipes(t *testing.T) string {
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < time.Minute {
		time.Sleep(left)
	}
	manual, err := os.ReadFile("../../../../docs/policy.md")
	check(t, err)
	_, section, _ := strings.Cut(string(manual), "### Budgets for OpenAI")
	_, block, _ := strings.Cut(section, "```yaml\n")
	policy, _, _ := strings.Cut(block, "```")
	return policy
}

func events(data ...string) string { return "data: " + strings.Join(data, "\n\ndata: ") + "\n\n" }

// call sends a request with one API key in the headers of all three APIs.
func (s running) call(t *testing.T, start, key, body string) client {
	return s.dial(t).send(head(start, "Authorization: Bearer "+key, "X-API-Key: "+key, "X-Goog-API-Key: "+key,
		fmt.Sprint("Content-Length: ", len(body))) + body)
}

// spent returns what a key has been charged, by a call that the model refuses.
func (s running) spent(t *testing.T, start, key string) int {
	c := s.call(t, start, key, "")
	defer c.Close()
	left, err := strconv.Atoi(c.expect(http.StatusBadRequest, "").header.Get("X-RateLimit-Remaining"))
	check(t, err)
	return budget - estimate - left
}

// parrot is a model that answers with its request's body.
func parrot(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if len(body) == 0 {
		w.WriteHeader(http.StatusBadRequest)
	} else if body[0] != '{' && body[0] != '[' {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	_, _ = flushing{w}.Write(body)
}

func TestTheManualsBudgetsChargeAllOfACallOnce(t *testing.T) {
	t.Parallel()
	const (
		chat, responses, messages = "POST /v1/chat/completions", "POST /v1/responses", "POST /v1/messages"

		openAI = `"usage":{"prompt_tokens":700,"completion_tokens":200,"total_tokens":900,"prompt_tokens_details":{"cached_tokens":512}}`
		cached = `"input_tokens":3,"cache_creation_input_tokens":2000,"cache_read_input_tokens":180000`
		start  = `{"type":"message_start","message":{"usage":{` + cached + `,"output_tokens":1}}}`
		text   = `{"type":"content_block_delta","delta":{"text":"a"}}`
		stop   = `{"type":"message_stop"}`
	)
	s := proxyTo(t, parrot, budgetRecipes(t))
	for name, c := range map[string]struct {
		call, answer string
		want         int
	}{
		"chat":               {chat, `{"choices":[],` + openAI + `}`, 900},
		"chat stream":        {chat, events(chatText, chatText, `{"choices":[],`+openAI+`}`, "[DONE]"), 900},
		"chat without usage": {chat, events(chatText, "[DONE]"), estimate},
		"response":           {responses, `{"error":null,` + openAI + `}`, 900},
		"response stream": {responses, events(`{"type":"response.created","response":{"usage":null}}`,
			`{"type":"response.completed","response":{"error":null,`+openAI+`}}`), 900},
		"message":                   {messages, `{"type":"message","usage":{` + cached + `,"output_tokens":10}}`, 182_013},
		"message stream":            {messages, events(start, text, `{"type":"message_delta","usage":{`+cached+`,"output_tokens":10}}`, stop), 182_013},
		"message stream that fails": {messages, events(strings.Replace(start, "180000", "0", 1), `{"type":"error","error":{}}`), estimate},
		"gemini":                    {"POST /v1beta/models/gemini:generateContent", geminiLast, 2006},
		"gemini stream":             {geminiStream, events(geminiEarly, geminiEarly, geminiLast), 2006},
		"gemini array":              {geminiStream, "[" + geminiEarly + ",\r\n" + geminiLast + "]", 2006},
		"gemini stream that stops":  {geminiStream, events(geminiEarly, geminiEarly), estimate},
	} {
		key := strings.ReplaceAll(name, " ", "-")
		s.call(t, c.call, key, c.answer).expect(200, c.answer)
		if got := s.spent(t, c.call, key); got != c.want {
			t.Errorf("%s cost %d, want %d", name, got, c.want)
		}
	}
	for _, stored := range []string{"GET /v1/responses/resp_1", "GET /v1/chat/completions/c_1", "POST /v1/chat/completions/c_1", "POST /v1/responses/resp_1/cancel"} {
		s.call(t, stored, "reader", "{"+openAI+"}").expect(200, "")
		if got := s.spent(t, chat, "reader"); got != 0 {
			t.Errorf("%s cost %d", stored, got)
		}
	}
}

func TestAHangUpDodgesNoCost(t *testing.T) {
	t.Parallel()
	gone := make(chan struct{})
	const oneAtATime = "\n  - {name: slot, key: bearer, limits: {in_flight: 1}, match: {path: /v1beta}, on_breach: delay, queue: {wait: 1m}}"
	s := proxyTo(t, func(w http.ResponseWriter, r *http.Request) {
		if parrot(w, r); r.ContentLength == 0 {
			return
		}
		if <-gone; r.Header.Get("X-API-Key") == "early" {
			<-r.Context().Done()
			return
		}
		for _, data := range []string{geminiEarly, geminiEarly, geminiLast} { // the first writes find that the client has gone
			time.Sleep(10 * time.Millisecond)
			_, _ = io.WriteString(flushing{w}, events(data))
		}
	}, budgetRecipes(t)+oneAtATime)
	for key, want := range map[string]int{"early": estimate, "late": 2006} {
		c := s.call(t, geminiStream, key, events(geminiEarly, geminiEarly))
		c.await("data:")
		check(t, c.Close())
		gone <- struct{}{}
		s.call(t, "GET /v1beta", key, "").expect(http.StatusBadRequest, "") // waits for the slot, and so for the settlement
		if got := s.spent(t, "POST /v1/models", key); got != want {
			t.Errorf("hanging up %s cost %d, want %d", key, got, want)
		}
	}
}
