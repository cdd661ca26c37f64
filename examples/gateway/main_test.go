package main

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/testenv"
)

func TestTheGatewayAppliesItsPolicy(t *testing.T) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/echo" {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			_ = control.Flush()
			_, _ = io.Copy(w, r.Body)
		}
		if r.URL.Query().Has("wrong") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer app.Close()
	s := settings{listen: testenv.FreeAddr(t), upstream: app.URL, policy: "limits.yaml"}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, s) }()

	send := func(method, path, key string) int {
		r, _ := http.NewRequest(method, "http://"+s.listen+path, nil)
		r.Header.Set("X-API-Key", key)
		response, err := http.DefaultClient.Do(r)
		if err != nil {
			return 0
		}
		defer response.Body.Close()
		return response.StatusCode
	}
	testenv.Eventually(t, "the gateway serves", func() bool { return send("GET", "/", "") == http.StatusOK })

	for _, c := range []struct {
		method, path, key string
		want              []int
	}{
		{"GET", "/v1/things", "", []int{401}},
		{"GET", "/v1/things", "demo", []int{200, 200, 200, 200, 200, 429}},
		{"GET", "/v1/things", "customer-42", []int{200, 200, 200, 200, 200, 200}},
		{"POST", "/login", "", []int{200, 200, 200, 200}},
		{"POST", "/login?wrong", "", []int{401, 401, 401, 429}},
	} {
		var got []int
		for range c.want {
			got = append(got, send(c.method, c.path, c.key))
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s %s with key %q: got %v, want %v", c.method, c.path, c.key, got, c.want)
		}
	}
	testFullDuplex(t, "http://"+s.listen+"/echo")
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

// testFullDuplex sends a body only when the response has begun.
func testFullDuplex(t *testing.T, echo string) {
	body, upload := io.Pipe()
	defer time.AfterFunc(30*time.Second, func() { _ = upload.Close() }).Stop()
	response, err := http.Post(echo, "text/plain", body)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	_, _ = io.WriteString(upload, "late")
	_ = upload.Close()
	if got, err := io.ReadAll(response.Body); string(got) != "late" || err != nil {
		t.Errorf("the app echoed %q, %v", got, err)
	}
}
