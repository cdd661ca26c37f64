// Command gateway is a reverse proxy that limits by a policy file. Copies that
// share a Redis share their limits.
//
//	go run . -upstream http://127.0.0.1:3000
//	curl -i -H 'X-API-Key: demo' 127.0.0.1:8080/v1/things
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

type settings struct{ listen, upstream, policy, redis string }

func main() {
	var s settings
	flag.StringVar(&s.listen, "listen", "127.0.0.1:8080", "the address to serve on")
	flag.StringVar(&s.upstream, "upstream", "", "the URL of the app")
	flag.StringVar(&s.policy, "policy", "limits.yaml", "the policy file")
	flag.StringVar(&s.redis, "redis", "", "Redis's host:port; without one, the gateway limits alone")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s settings) error {
	upstream, err := url.Parse(s.upstream)
	if err != nil || upstream.Host == "" {
		return fmt.Errorf("-upstream needs a URL such as http://127.0.0.1:3000, not %q", s.upstream)
	}
	p, err := policy.Load(s.policy)
	if err != nil {
		return err
	}
	config := node.Config{Policy: p}
	if s.redis != "" {
		config.Redis = redis.NewClient(&redis.Options{Addr: s.redis})
		defer config.Redis.Close()
	}
	n, err := node.New(config)
	if err != nil {
		return err
	}
	defer n.Close()
	go n.WatchPolicy(ctx, s.policy)

	handler := httplimit.Middleware(n, httplimit.Options{})(fullDuplex(httputil.NewSingleHostReverseProxy(upstream)))

	return serve(ctx, &http.Server{Addr: s.listen, Handler: handler, ReadHeaderTimeout: 10 * time.Second})
}

// fullDuplex lets the app read a request's body after it has begun to answer. By default
// net/http discards the rest of the body then, and httputil.ReverseProxy does not stop it.
func fullDuplex(proxy http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex() // net/http's own writers all can
		proxy.ServeHTTP(w, r)
		// Close reads what the app left, so that it is not taken for the next request. A
		// client that sent Expect may never send it, and net/http closes that connection.
		if r.Header.Get("Expect") == "" && r.Body.Close() != nil {
			panic(http.ErrAbortHandler)
		}
	})
}

// serve returns when ctx has ended and the last request is answered, so that the
// node closes after it.
func serve(ctx context.Context, server *http.Server) error {
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		drain, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		return server.Shutdown(drain)
	}
}
