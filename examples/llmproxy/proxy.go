package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
)

const (
	maxBody       = 4 << 20
	bytesPerToken = 4    // about right for English
	usualAnswer   = 4096 // tokens, for a request that sets no bound
)

func newProxy(n *node.Node, upstream *url.URL) http.Handler {
	limit := httplimit.Middleware(n, httplimit.Options{
		CostFuncs: map[string]func(*http.Request) (int64, bool){
			"estimate": func(r *http.Request) (int64, bool) {
				tokens, ok := r.Context().Value(estimateKey{}).(int64)
				return tokens, ok
			},
		},
	})
	proxy := &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(upstream)
			r.Out.Header.Del("Accept-Encoding") // the meter needs plain text
		},
		ModifyResponse: func(r *http.Response) error {
			r.Body = &meter{
				ReadCloser: r.Body,
				streamed:   strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream"),
				settle:     func(tokens int64) { httplimit.Settle(r.Request.Context(), "tokens", tokens) },
			}
			return nil
		},
	}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", estimate(limit(proxy)))
	return mux
}

type estimateKey struct{}

// estimate prices a request at its prompt and its longest answer.
func estimate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
			http.Error(w, "the request is over 4 MiB", http.StatusRequestEntityTooLarge)
			return
		}
		var chat struct {
			MaxCompletionTokens uint32 `json:"max_completion_tokens"`
			MaxTokens           uint32 `json:"max_tokens"`
		}
		if err != nil || json.Unmarshal(body, &chat) != nil {
			http.Error(w, "the request must be a JSON object, with max_tokens a whole number if it is set", http.StatusBadRequest)
			return
		}
		tokens := int64(len(body)/bytesPerToken) + int64(cmp.Or(chat.MaxCompletionTokens, chat.MaxTokens, usualAnswer))
		r = r.WithContext(context.WithValue(r.Context(), estimateKey{}, tokens))
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

// A meter passes an answer through, and at its end settles at the last usage in it.
// If the answer has none, or is cut short, the estimate stays charged.
type meter struct {
	io.ReadCloser
	streamed bool
	settle   func(tokens int64)

	pending []byte // a stream's current line, or else the whole answer
	tokens  int64
}

func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p)
	for line := range bytes.Lines(p[:n]) {
		if len(m.pending) < maxBody {
			m.pending = append(m.pending, line...)
		}
		if m.streamed && bytes.HasSuffix(line, []byte("\n")) {
			m.note()
		}
	}
	if errors.Is(err, io.EOF) {
		if m.note(); m.tokens > 0 {
			m.settle(m.tokens)
		}
	}
	return n, err
}

func (m *meter) note() {
	var answer struct {
		Usage struct {
			TotalTokens int64 `json:"total_tokens"`
		} `json:"usage"`
	}
	if json.Unmarshal(bytes.TrimPrefix(m.pending, []byte("data:")), &answer) == nil {
		m.tokens = cmp.Or(answer.Usage.TotalTokens, m.tokens)
	}
	m.pending = m.pending[:0]
}
