package grpclimit_test

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/grpclimit"
)

func TestAStreamHoldsItsSlotUntilItIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _ := start(t, "name: r, key: global, limits: {in_flight: 1}")
		server := grpc.NewServer(
			grpc.UnaryInterceptor(grpclimit.UnaryServerInterceptor(n, grpclimit.Options{})),
			grpc.StreamInterceptor(grpclimit.StreamServerInterceptor(n, grpclimit.Options{})))
		healthpb.RegisterHealthServer(server, health.NewServer()) // whose Watch never ends
		client := healthpb.NewHealthClient(connect(t, server))
		call := func() codes.Code {
			_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{})
			return status.Code(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		must(must(client.Watch(ctx, &healthpb.HealthCheckRequest{})).Recv())
		equal(t, "beside the stream", call(), codes.ResourceExhausted)
		cancel()
		synctest.Wait()
		equal(t, "after it", call(), codes.OK)
		equal(t, "after that call", call(), codes.OK)
	})
}

func TestACallThatPanicsFreesItsSlot(t *testing.T) {
	n, _ := start(t, "name: r, key: global, limits: {in_flight: 1}")
	intercept := grpclimit.UnaryServerInterceptor(n, grpclimit.Options{})
	for range 2 {
		func() {
			defer func() { equal(t, "panic", recover(), "on purpose") }()
			_, _ = intercept(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: "/a.B/C"}, func(context.Context, any) (any, error) { panic("on purpose") })
		}()
	}
}
