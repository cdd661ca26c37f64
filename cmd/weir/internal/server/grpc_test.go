package server_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

func proxyToGRPC(t *testing.T, policy string, flags ...string) (*health.Server, healthpb.HealthClient) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	upstream, service := grpc.NewServer(), health.NewServer()
	healthpb.RegisterHealthServer(upstream, service)
	go func() { _ = upstream.Serve(listener) }()
	t.Cleanup(upstream.Stop)
	return service, serve(t, policy, append(flags, "--upstream", "http://"+listener.Addr().String())...).dialGRPC(t)
}

func (s running) dialGRPC(t *testing.T) healthpb.HealthClient {
	conn, err := grpc.NewClient(s.addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return healthpb.NewHealthClient(conn)
}

func TestGRPCCallsAreProxiedAndCountedByTheirCode(t *testing.T) {
	t.Parallel()
	_, client := proxyToGRPC(t, "rules: [{name: api, match: {grpc_method: /grpc.health.v1.Health/Check}, limits: 2/day, count: {only: 404}}]")
	var trailer metadata.MD
	for i, step := range []struct {
		service string
		want    codes.Code
	}{{"", codes.OK}, {"", codes.OK}, {"", codes.OK}, {"absent", codes.NotFound}, {"absent", codes.NotFound}, {"", codes.ResourceExhausted}} {
		_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{Service: step.service}, grpc.Trailer(&trailer))
		if status.Code(err) != step.want {
			t.Errorf("call %d: got %v, want %v", i, err, step.want)
		}
	}
	if pushback := trailer.Get("grpc-retry-pushback-ms"); len(pushback) != 1 || pushback[0] == "-1" {
		t.Errorf("the denial's trailer: %v", trailer)
	}
}

func TestGRPCStreamsOutliveTheTimeouts(t *testing.T) {
	t.Parallel()
	service, client := proxyToGRPC(t, roomy, "--read-timeout", "1s", "--write-timeout", "1s")
	stream, err := client.Watch(t.Context(), &healthpb.HealthCheckRequest{})
	check(t, err)
	_, err = stream.Recv()
	check(t, err)
	time.Sleep(1500 * time.Millisecond) // the silence is what is tested
	service.Shutdown()
	if update, err := stream.Recv(); update.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Errorf("got %v, %v", update, err)
	}
}

func TestGRPCToAnUpstreamWithoutHTTP2IsRefusedClearly(t *testing.T) {
	t.Parallel()
	_, err := proxyTo(t, mirror, roomy).dialGRPC(t).Check(t.Context(), &healthpb.HealthCheckRequest{})
	if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "HTTP/2, which a gRPC call needs") {
		t.Errorf("got %v", err)
	}
}
