// Command llmproxy holds each API key to a budget of model tokens, in front of a
// server with OpenAI's chat API. It reserves an estimate before each call, and
// the policy's settle_from replaces it with the usage that the answer reports,
// streamed or not.
//
//	go run . -upstream http://127.0.0.1:8000
//
// It passes the API key on, for the upstream to check. It runs alone: see the
// gateway example for Redis, reloads and shutdown.
package main

import (
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "the address to serve on")
	upstream := flag.String("upstream", "", "the URL of the model's server")
	file := flag.String("policy", "limits.yaml", "the policy file")
	flag.Parse()
	log.Fatal(run(*listen, *upstream, *file))
}

func run(listen, upstream, file string) error {
	target, err := url.Parse(upstream)
	if err != nil || target.Host == "" {
		return fmt.Errorf("-upstream needs a URL such as http://127.0.0.1:8000, not %q", upstream)
	}
	p, err := policy.Load(file)
	if err != nil {
		return err
	}
	n, err := node.New(node.Config{Policy: p})
	if err != nil {
		return err
	}
	defer n.Close()
	server := http.Server{Addr: listen, Handler: newProxy(n, target), ReadTimeout: time.Minute}
	return server.ListenAndServe()
}
