// Package adminapi holds the admin routes' answers that package node does not define,
// and a client for those routes. Its JSON names are public, and are kept for ever.
package adminapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	timeout        = 10 * time.Second
	maxAnswerBytes = 512 << 20 // every override and ban, with the longest keys and notes
)

// Client calls one node's admin routes.
type Client struct {
	// Addr is a host:port, or the URL at which the routes are mounted.
	Addr  string
	Token string
}

// Get decodes the answer of a route, such as "/top?limit=5".
func Get[T any](ctx context.Context, c Client, route string) (T, error) {
	return call[T](ctx, c, http.MethodGet, route, nil)
}

// Post decodes the answer of a route that takes a form.
func Post[T any](ctx context.Context, c Client, route string, form url.Values) (T, error) {
	return call[T](ctx, c, http.MethodPost, route, form)
}

func call[T any](ctx context.Context, c Client, method, route string, form url.Values) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	resp, err := c.send(ctx, method, route, form)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	if json.NewDecoder(io.LimitReader(resp.Body, maxAnswerBytes)).Decode(&answer) != nil {
		return answer, strangeAnswer(resp)
	}
	return answer, nil
}

// send returns a response whose status is OK, and else the refusal as an error.
func (c Client) send(ctx context.Context, method, route string, form url.Values) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.base()+route, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, fmt.Errorf("bad admin address: %w", err)
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if token := strings.TrimSpace(c.Token); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	// A bare transport takes the token and the key through no proxy or redirect.
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the admin listener: %w", err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	var refusal struct{ Message string }
	switch {
	case json.NewDecoder(io.LimitReader(resp.Body, maxAnswerBytes)).Decode(&refusal) == nil && refusal.Message != "":
		return nil, errors.New(refusal.Message)
	case resp.StatusCode == http.StatusNotFound:
		return nil, fmt.Errorf("%s answered %s: it is not an admin listener, or its release lacks this command", req.URL.Host, resp.Status)
	}
	return nil, strangeAnswer(resp)
}

func strangeAnswer(resp *http.Response) error {
	return fmt.Errorf("%s answered %s, but not as an admin listener", resp.Request.URL.Host, resp.Status)
}

func (c Client) base() string {
	switch {
	case strings.Contains(c.Addr, "://"):
		return strings.TrimSuffix(c.Addr, "/")
	case strings.HasPrefix(c.Addr, ":"):
		return "http://localhost" + c.Addr
	}
	return "http://" + c.Addr
}
