// Package server is weir serve: a node behind a reverse proxy or a forward-auth
// endpoint, Envoy's rate limit service, and an admin listener.
//
// It bounds the time and size of what each client sends, and logs nothing that a
// client wrote. It does not terminate TLS, balance over upstreams, or bound the number
// of connections.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/cmd/weir/internal/webhook"
	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/redisurl"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// Run serves until ctx ends or a listener fails. It then drains, and closes the node,
// which reports its spending and returns its leases.
func Run(ctx context.Context, config Config, log *slog.Logger) error {
	if err := config.check(); err != nil {
		return err
	}
	p, err := policy.Load(config.Policy)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	options, err := config.limitOptions(ctx, log)
	if err != nil {
		return err
	}
	settings := node.Config{
		Policy: p, Prefix: config.Prefix, SyncInterval: config.SyncInterval, MaxWait: config.MaxWait,
		Gossip: config.gossipConfig(), ExpectedNodes: config.ExpectedNodes, MaxKeys: config.MaxKeys, Logger: log,
		CheckPolicy: func(p *policy.Policy) error {
			config.warnOfIdleSettings(p, log)
			return config.checkPolicy(p, options)
		},
	}
	if config.Webhook != "" {
		sender, err := webhook.New(config.Webhook, config.WebhookSecret, log)
		if err != nil {
			return err
		}
		settings.OnThreshold = sender.Send
	}
	if config.Redis != "" {
		if settings.Redis, err = redisurl.Open(config.Redis); err != nil {
			return err
		}
		defer settings.Redis.Close()
	}
	n, err := node.New(settings)
	if err != nil {
		return err
	}
	err = (&server{config: config, options: options, node: n, log: log}).run(ctx)
	if err := n.Close(); err != nil {
		log.Warn("leases were not returned, and will expire", "error", err)
	}
	return err
}

type server struct {
	config  Config
	options httplimit.Options
	node    *node.Node
	log     *slog.Logger
}

// A service is what runs on one listener.
type service struct {
	serve func() error
	// drain stops accepting, and returns when all requests have ended or, having cut
	// them off, when ctx does.
	drain func(ctx context.Context)
}

func (s *server) run(ctx context.Context) error {
	// The admin listener is last, so that a node is healthy only once it can serve.
	doors := []struct {
		flag, addr string
		open       func(*net.TCPListener) (service, error)
	}{{"listen", s.config.Listen, s.openHTTP}, {"rls", s.config.RLS, s.openRLS}, {"admin", s.config.Admin, s.openAdmin}}
	var services []service
	bound := []any{"policy", s.node.Policy().Hash()}
	for _, door := range doors {
		if door.addr == "" {
			continue
		}
		listener, err := net.Listen("tcp", door.addr)
		if err != nil {
			return fmt.Errorf("--%s: %w", door.flag, err)
		}
		defer listener.Close()
		opened, err := door.open(listener.(*net.TCPListener))
		if err != nil {
			return err
		}
		services, bound = append(services, opened), append(bound, door.flag, listener.Addr().String())
	}

	failed := make(chan error, len(services))
	for _, service := range services {
		go func() { failed <- service.serve() }()
	}
	go s.node.WatchPolicy(ctx, s.config.Policy)
	s.log.Info("serving", bound...)
	defer s.drain(services)
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func (s *server) drain(services []service) {
	s.log.Info("draining", "timeout", s.config.DrainTimeout.String())
	ctx, cancel := context.WithTimeout(context.Background(), s.config.DrainTimeout)
	defer cancel()
	var drains sync.WaitGroup
	for _, service := range services {
		drains.Go(func() { service.drain(ctx) })
	}
	drains.Wait()
	if ctx.Err() != nil {
		s.log.Warn("the drain timed out, and open requests were cut off")
	}
}

func (s *server) openAdmin(listener *net.TCPListener) (service, error) {
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(s.node.Collector(), collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	loopback := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	if !loopback && s.config.AdminToken == "" {
		s.log.Warn("usage, reset and top are refused: --admin is not on loopback, and there is no --admin-token")
	}
	handler := admin.Handler(s.node, admin.Config{Token: s.config.AdminToken, TrustLoopback: loopback, Metrics: metrics})
	return s.httpService(listener, handler), nil
}

func (s *server) httpService(listener *net.TCPListener, handler http.Handler) service {
	// Shutdown neither waits for upgraded connections nor ends them.
	var upgrades sync.WaitGroup
	requests, cutOff := context.WithCancel(context.Background())
	handler = boundStreamWrites(paceBodies(handler, s.config.ReadTimeout), s.config.WriteTimeout)
	srv := &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header["Upgrade"] != nil {
				upgrades.Add(1)
				defer upgrades.Done()
			}
			handler.ServeHTTP(w, r)
		}),
		BaseContext:       func(net.Listener) context.Context { return requests },
		ConnContext:       withConn,
		Protocols:         httpProtocols(),
		ReadHeaderTimeout: s.config.ReadTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),

		DisableGeneralOptionsHandler: true, // it would answer OPTIONS * outside every bound
	}
	return service{
		serve: func() error { return srv.Serve(clientListener{listener, s.config.WriteTimeout}) },
		drain: func(ctx context.Context) {
			defer cutOff()
			if err := srv.Shutdown(ctx); errors.Is(err, context.DeadlineExceeded) {
				_ = srv.Close() // it can only fail to close the listener again
				return
			}
			context.AfterFunc(ctx, cutOff)
			upgrades.Wait()
		},
	}
}

// checkPolicy refuses a policy that the open listeners could not apply.
func (c *Config) checkPolicy(p *policy.Policy, options httplimit.Options) (err error) {
	if c.Listen != "" {
		err = options.Check(p)
	}
	if err == nil && c.Listen != "" && c.Upstream == "" {
		err = checkCounts(p)
	}
	if err == nil && c.RLS != "" {
		err = grpclimit.Options{}.Check(envoyRules(p))
	}
	if err != nil {
		return fmt.Errorf("weir serve cannot apply %s: %w", c.Policy, err)
	}
	return nil
}

// warnOfIdleSettings logs what would otherwise do nothing in silence. It refuses none of
// it, since one policy file can serve programs of several kinds.
func (c *Config) warnOfIdleSettings(p *policy.Policy, log *slog.Logger) {
	forEnvoy := func(r policy.Rule) bool { return r.Match.Domain != "" }
	if c.RLS != "" && !slices.ContainsFunc(p.Rules, forEnvoy) {
		log.Warn("no rule matches a domain, so --rls admits everything")
	}
	switch notifies := slices.ContainsFunc(p.Rules, func(r policy.Rule) bool { return len(r.NotifyAt) > 0 }); {
	case notifies && c.Webhook == "":
		log.Warn("a rule has notify_at, but there is no --webhook, so this node delivers no thresholds")
	case !notifies && c.Webhook != "":
		log.Warn("no rule has notify_at, so --webhook gets nothing")
	}
}
