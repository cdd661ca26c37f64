package server

import (
	"context"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/policy"
)

const (
	maxRLSMessageBytes = 256 << 10
	maxRLSStreams      = 1024 // on one connection
)

func (s *server) openRLS(listener *net.TCPListener) (service, error) {
	options := grpclimit.Options{Logger: s.log}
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
	return service{
		serve: func() error { return srv.Serve(listener) },
		drain: func(ctx context.Context) {
			defer context.AfterFunc(ctx, srv.Stop)()
			srv.GracefulStop()
		},
	}, nil
}

// envoyRules leaves out the rules that only gRPC interceptors would apply.
func envoyRules(p *policy.Policy) *policy.Policy {
	return &policy.Policy{Rules: slices.DeleteFunc(slices.Clone(p.Rules), func(r policy.Rule) bool { return r.Match.Domain == "" })}
}
