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
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(upstream) }}
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", estimate(limit(proxy)))
	return mux
}

type estimateKey struct{}

// estimate prices a request at its prompt and its longest answers.
func estimate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if tooLarge := new(http.MaxBytesError); errors.As(err, &tooLarge) {
			http.Error(w, "the request is over 4 MiB", http.StatusRequestEntityTooLarge)
			return
		}
		answers, valid := longestAnswers(body)
		if err != nil || !valid {
			http.Error(w, "the request must be a JSON object, with max_tokens and n whole numbers if they are set", http.StatusBadRequest)
			return
		}
		tokens := int64(len(body)/bytesPerToken) + answers
		r = r.WithContext(context.WithValue(r.Context(), estimateKey{}, tokens))
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

// longestAnswers returns the most tokens that a chat request's n answers can have.
func longestAnswers(body []byte) (tokens int64, valid bool) {
	// A struct would also take "N" for "n", which the model's server does not.
	var fields map[string]json.RawMessage
	valid = json.Unmarshal(body, &fields) == nil
	number := func(name string) int64 {
		var n int32
		if text, found := fields[name]; found && (json.Unmarshal(text, &n) != nil || n < 0) {
			valid = false
		}
		return int64(n)
	}
	each := cmp.Or(max(number("max_completion_tokens"), number("max_tokens")), usualAnswer)
	tokens = each * max(number("n"), 1)
	return tokens, valid
}
