package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/testenv"
)

const appOrigin = "https://app.test"

// startApp starts the service behind a proxy. It answers with what it was sent.
func startApp(t *testing.T) (addr string) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s [%s]%s", r.Method, r.RequestURI, r.Header.Get("X-RateLimit-Degraded"), body)
	}))
	t.Cleanup(app.Close)
	return app.Listener.Addr().String()
}

func TestCaddyExample(t *testing.T) {
	t.Parallel()
	caddy, redis, front := testenv.Need(t, "caddy"), testenv.StartRedis(t), testenv.FreeAddr(t)
	w := serve(t, "../../examples/caddy/limits.yaml", "--redis", redis.URL, "--max-wait", "10s", "--trusted-proxy", "127.0.0.1", "--cors-origin", appOrigin)
	_, port, err := net.SplitHostPort(front)
	check(t, err)
	config := shipped(t, "examples/caddy/Caddyfile", ":8000", ":"+port, "127.0.0.1:8080", w.listen, "127.0.0.1:3000", startApp(t))
	cmd := exec.Command(caddy, "run", "--config", tempFile(t, "Caddyfile", config))
	cmd.Env = []string{"HOME=" + t.TempDir()}
	start(t, cmd, front)
	testBehindProxy(t, "http://"+front, redis, true)
}

func TestNginxExample(t *testing.T) {
	t.Parallel()
	nginx, redis, front := testenv.Need(t, "nginx"), testenv.StartRedis(t), testenv.FreeAddr(t)
	w := serve(t, "../../examples/nginx/limits.yaml", "--redis", redis.URL, "--max-wait", "10s",
		"--trusted-proxy", "127.0.0.1", "--cors-origin", appOrigin, "--denial-status", "403")
	config := tempFile(t, "nginx.conf", shipped(t, "examples/nginx/nginx.conf",
		"127.0.0.1:8000", front, "127.0.0.1:8080", w.listen, "127.0.0.1:3000", startApp(t)))
	docs := filepath.Join(filepath.Dir(config), "html", "v1", "docs")
	check(t, os.MkdirAll(docs, 0o700))
	check(t, os.WriteFile(filepath.Join(docs, "index.html"), []byte("the manual"), 0o600))
	// A worker process might run as a user who cannot read those files.
	start(t, exec.Command(nginx, "-p", filepath.Dir(config), "-c", config, "-e", "stderr", "-g", "master_process off;"), front)
	t.Run("an internal redirect is charged once", func(t *testing.T) {
		for i, path := range []string{"", "missing", "index.html", "", "missing"} {
			fetch(t, "GET", "http://"+front+"/v1/docs/"+path, "X-API-Key: reader").
				expect(t, 200, "the manual", fmt.Sprintf("X-Ratelimit-Remaining: %d\r", 4-i))
		}
		fetch(t, "GET", "http://"+front+"/v1/docs/", "X-API-Key: reader").expect(t, 429, `{"error"`)
	})
	testBehindProxy(t, "http://"+front, redis, true)
}

func TestTraefikExample(t *testing.T) {
	t.Parallel()
	_, noTraefik := exec.LookPath("traefik")
	if _, noInstaller := exec.LookPath("micromamba"); noTraefik != nil && noInstaller != nil {
		t.Skip("traefik is not installed, and make traefik needs micromamba")
	}
	traefik, redis, front := testenv.Need(t, "traefik"), testenv.StartRedis(t), testenv.FreeAddr(t)
	w := serve(t, "../../examples/traefik/limits.yaml", "--redis", redis.URL, "--max-wait", "10s", "--trusted-proxy", "127.0.0.1", "--cors-origin", appOrigin)
	routes := tempFile(t, "routes.yaml", shipped(t, "examples/traefik/routes.yaml", "127.0.0.1:8080", w.listen, "127.0.0.1:3000", startApp(t)))
	config := tempFile(t, "traefik.yaml", shipped(t, "examples/traefik/traefik.yaml", "127.0.0.1:8000", front, "routes.yaml", routes))
	start(t, exec.Command(traefik, "--configfile", config), front)
	testenv.Eventually(t, "the routes", func() bool { return fetch(t, "GET", "http://"+front).status == 200 })
	testBehindProxy(t, "http://"+front, redis, false)
}

func TestHAProxyExample(t *testing.T) {
	t.Parallel()
	haproxy, redis, front := testenv.Need(t, "haproxy"), testenv.StartRedis(t), testenv.FreeAddr(t)
	w := serve(t, "../../examples/haproxy/limits.yaml", "--redis", redis.URL, "--max-wait", "10s", "--trusted-proxy", "127.0.0.1", "--cors-origin", appOrigin)
	cmd := exec.Command(haproxy, "-db", "-f", tempFile(t, "haproxy.cfg", shipped(t, "examples/haproxy/haproxy.cfg",
		"127.0.0.1:8000", front, "127.0.0.1:8080", w.listen, "127.0.0.1:3000", startApp(t))))
	cmd.Dir = "../../examples/haproxy"
	start(t, cmd, front)
	testBehindProxy(t, "http://"+front, redis, true)
	w.Kill()
	fetch(t, "GET", "http://"+front+"/about").expect(t, 503, "")
}

func (a answer) expect(t *testing.T, status int, body string, headers ...string) {
	t.Helper()
	if a.status != status || !strings.HasPrefix(a.body, body) {
		t.Errorf("got %d %s, want %d %s", a.status, a.body, status, body)
	}
	var lines strings.Builder
	check(t, a.header.Write(&lines))
	contains(t, lines.String(), headers...)
}

// testBehindProxy is a client of a proxy that asks Weir, under the examples' policy.
// passesHeaders says that the proxy can add Weir's headers to an admitted response.
func testBehindProxy(t *testing.T, front string, redis *testenv.Redis, passesHeaders bool) {
	t.Run("admitted and denied responses carry the limit", func(t *testing.T) {
		limit := []string{"X-Ratelimit-Limit: 5\r", "X-Ratelimit-Reset: 1", `Ratelimit-Policy: "api";q=100;w=3600`}
		for left := 4; left >= 0; left-- {
			got := fetch(t, "PUT", front+"/v1/a?b=c", "X-API-Key: one")
			if got.expect(t, 200, "PUT /v1/a?b=c []"); passesHeaders {
				got.expect(t, 200, "", append(limit, fmt.Sprint("X-Ratelimit-Remaining: ", left), fmt.Sprint(`Ratelimit: "api";r=`, left))...)
			}
		}
		for _, path := range []string{"/v1/a.html", "//v1/a", "/x/../%761/a"} {
			fetch(t, "GET", front+path, "X-API-Key: one").expect(t, 429,
				`{"error":"rate_limit_exceeded","message":"You have exceeded 100 requests per hour. Try again in `,
				append(limit, "X-Ratelimit-Remaining: 0", `Ratelimit: "api";r=0`, "Retry-After: ", "Content-Type: application/json")...)
		}
		fetch(t, "GET", front+"/v1/a", "X-API-Key: two").expect(t, 200, "GET")
	})
	t.Run("a missing key gets 401", func(t *testing.T) {
		fetch(t, "GET", front+"/v1/a").expect(t, 401, `{"error":"missing_key"`, "Www-Authenticate: ")
	})
	t.Run("a preflight needs no key, and a script can read a denial", func(t *testing.T) {
		fetch(t, "OPTIONS", front+"/v1/a", "Origin: "+appOrigin, "Access-Control-Request-Method: PUT").expect(t, 200, "OPTIONS /v1/a")
		fetch(t, "PUT", front+"/v1/a", "Origin: "+appOrigin).expect(t, 401, "", "Access-Control-Allow-Origin: "+appOrigin,
			"Access-Control-Allow-Credentials: true", "Access-Control-Expose-Headers: Retry-After")
	})
	t.Run("the app gets the body", func(t *testing.T) {
		resp, err := http.Post(front+"/notes", "text/plain", strings.NewReader("a note"))
		check(t, err)
		defer resp.Body.Close()
		body, err := io.ReadAll(resp.Body)
		check(t, err)
		contains(t, string(body), "POST /notes []a note")
	})
	t.Run("a path with no rule has no limit", func(t *testing.T) {
		got := fetch(t, "GET", front+"/about", "X-RateLimit-Degraded: forged")
		got.expect(t, 200, "GET /about []")
		if limit := got.header["Ratelimit"]; limit != nil {
			t.Errorf("RateLimit: %q", limit)
		}
	})
	t.Run("the app hears of a degraded request", func(t *testing.T) {
		fetch(t, "GET", front+"/search").expect(t, 200, "GET /search []")
		fetch(t, "GET", front+"/search").expect(t, 200, "GET /search [search]")
	})
	t.Run("a client cannot forge its address, path or method", func(t *testing.T) {
		for i, want := range []int{200, 200, 200, 429} {
			fetch(t, "POST", front+"/login", fmt.Sprint("X-Forwarded-For: 192.0.2.", i)).expect(t, want, "")
		}
		fetch(t, "POST", front+"/login").expect(t, 429, "", "X-Should-Retry: false")
		for _, forged := range []string{"X-Forwarded-Uri: /", "X-Original-URI: /", "X-Original-URL: /", "X-Forwarded-Method: GET", "X-Original-Method: GET"} {
			if got := fetch(t, "POST", front+"/login", forged); got.status != 429 && got.status != 400 {
				t.Errorf("with %s: %d %s", forged, got.status, got.body)
			}
		}
	})
	t.Run("failing closed is 503", func(t *testing.T) {
		redis.Kill()
		testenv.Eventually(t, "a 503", func() bool { return fetch(t, "POST", front+"/login").status == 503 })
	})
}
