package server

import (
	"context"
	"net"
	"slices"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/policy"
)

const (
	maxRLSMessageBytes = 256 << 10
	maxRLSStreams      = 1024 // on one connection
)

func (s *server) openRLS(listener *net.TCPListener) (service, error) {
	options := grpclimit.Options{OmitEnvoyHeaders: s.config.RLSOmitHeaders, Logger: s.log}
	srv := grpc.NewServer(
		grpc.ConnectionTimeout(s.config.ReadTimeout),
		grpc.MaxRecvMsgSize(maxRLSMessageBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxRLSStreams),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout}),
		// By default, gRPC hangs up on a client that pings more often than each 5 minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	)
	grpclimit.RegisterRateLimitService(srv, s.node, options)
	checks := newHealthService()
	healthpb.RegisterHealthServer(srv, checks)
	return service{
		serve: func() error { return srv.Serve(listener) },
		drain: func(ctx context.Context) {
			checks.drain()
			defer context.AfterFunc(ctx, srv.Stop)()
			srv.GracefulStop()
		},
	}, nil
}

// A healthService says SERVING until the node drains. It does so while Redis is away
// too, since the node still decides.
type healthService struct {
	*health.Server
	draining   context.Context
	endWatches context.CancelFunc
}

func newHealthService() *healthService {
	h := &healthService{Server: health.NewServer()}
	h.draining, h.endWatches = context.WithCancel(context.Background())
	// Checks that were written for envoyproxy/ratelimit ask for "ratelimit".
	for _, name := range []string{"ratelimit", rlsv3.RateLimitService_ServiceDesc.ServiceName} {
		h.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	return h
}

func (h *healthService) drain() {
	h.Shutdown()
	h.endWatches()
}

// Watch ends when the node drains. Otherwise one watcher would hold up the shutdown
// until its timeout.
func (h *healthService) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.draining, cancel)()
	err := h.Server.Watch(request, watchStream{stream, ctx})
	if h.draining.Err() != nil {
		return stream.Send(&healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING})
	}
	return err
}

type watchStream struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (s watchStream) Context() context.Context { return s.ctx }

// envoyRules leaves out the rules that only gRPC interceptors would apply.
func envoyRules(p *policy.Policy) *policy.Policy {
	return &policy.Policy{Rules: slices.DeleteFunc(slices.Clone(p.Rules), func(r policy.Rule) bool { return r.Match.Domain == "" })}
}
