package grpclimit_test

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weir/weir/grpclimit"
	"github.com/weir/weir/node"
	"github.com/weir/weir/policy"
)

// service is NOT_SERVING when degraded, and otherwise does as the request's name says.
type service struct {
	healthpb.UnimplementedHealthServer
}

func (service) Check(ctx context.Context, r *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	switch r.GetService() {
	case "wrong password":
		return nil, status.Error(codes.Unauthenticated, "no")
	case "cheap":
		grpclimit.Settle(ctx, "r", 1)
	}
	if grpclimit.Decision(ctx).OverLimit {
		return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_NOT_SERVING}, nil
	}
	return &healthpb.HealthCheckResponse{Status: healthpb.HealthCheckResponse_SERVING}, nil
}

func (s service) Watch(r *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	reply, err := s.Check(stream.Context(), r)
	if err != nil {
		return err
	}
	return errors.Join(stream.Send(reply), stream.Send(reply))
}

func intercepted(t *testing.T, n *node.Node, options grpclimit.Options, dial ...grpc.DialOption) healthpb.HealthClient {
	options.Logger = slog.New(slog.DiscardHandler)
	server := grpc.NewServer(
		grpc.UnaryInterceptor(grpclimit.UnaryServerInterceptor(n, options)),
		grpc.StreamInterceptor(grpclimit.StreamServerInterceptor(n, options)))
	healthpb.RegisterHealthServer(server, service{})
	return healthpb.NewHealthClient(connect(t, server, dial...))
}

// outcomes calls so many times, each way, and returns each call's error code or answer.
func outcomes(ctx context.Context, client healthpb.HealthClient, stream bool, name string, calls int) string {
	var got []string
	for range calls {
		request := &healthpb.HealthCheckRequest{Service: name}
		var reply *healthpb.HealthCheckResponse
		var err error
		if stream {
			watch := must(client.Watch(ctx, request))
			reply, err = watch.Recv()
			for end := err; end == nil; {
				_, end = watch.Recv()
			}
		} else {
			reply, err = client.Check(ctx, request)
		}
		if err != nil {
			got = append(got, status.Code(err).String())
		} else {
			got = append(got, reply.GetStatus().String())
		}
	}
	return strings.Join(got, " ")
}

func TestInterceptorsApplyThePolicy(t *testing.T) {
	const limited, free = "SERVING ResourceExhausted", "SERVING SERVING"
	options := grpclimit.Options{
		TrustedProxies: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/32")},
		VerifyJWT:      func(token string) (map[string]any, error) { return map[string]any{"sub": "owner of " + token}, nil },
		KeyFuncs:       map[string]func(grpclimit.Call) string{"service": func(c grpclimit.Call) string { return strings.Split(c.Method, "/")[1] }},
	}
	for _, c := range []struct{ rule, request, want, key string }{
		{"limits: 1/h", "", limited, "203.0.113.7"},
		{"limits: 1/h, key: [header:X-API-Key, jwt:sub, func:service]", "", limited, "k,owner of t,grpc.health.v1.Health"},
		{"limits: 1/h, key: bearer, match: {host: api.example.com, grpc_method: /grpc.health.v1.Health/}", "", limited, "t"},
		{"limits: 1/h, key: global, match: {grpc_method: [/grpc.health.v1.Health/Check, /grpc.health.v1.Health/Watch]}", "", limited, "global"},
		{"limits: 1/h, match: {grpc_method: /grpc.health.v1.Health/Che}", "", free, ""},
		{"limits: 1/h, match: {host: example.com}", "", free, ""},
		{"limits: 1/h, match: {path: /}", "", free, ""},
		{"limits: 1/h, match: {domain: edge}", "", free, ""},
		{"limits: 1/h, key: header:absent", "", "Unauthenticated", ""},
		{"limits: 1/h, cost_from: header:x-api-key", "", "InvalidArgument", ""},
		{"limits: 1/h, key: func:absent", "", "Internal", ""},
		{"limits: 1/h, key: bearer, on_breach: degrade", "", "SERVING NOT_SERVING", "t"},
		{"limits: 1/h, key: bearer, on_breach: shadow", "", free, "t"},
		{"limits: 1/s, key: bearer, on_breach: delay", "", free, "t"},
		{"limits: 6/h, key: bearer, cost: 5", "cheap", "SERVING " + limited, "t"},
		{"limits: 1/h, key: bearer, count: {only: 401}", "", free, "t"},
		{"limits: 1/h, key: bearer, count: {only: 401}", "wrong password", "Unauthenticated ResourceExhausted", "t"},
	} {
		for _, stream := range []bool{false, true} {
			t.Run(c.rule, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					n, key := start(t, "name: r, "+c.rule)
					ctx := metadata.AppendToOutgoingContext(t.Context(), "x-api-key", "k", "authorization", "Bearer t", "x-forwarded-for", "203.0.113.7")
					equal(t, "outcomes", outcomes(ctx, intercepted(t, n, options), stream, c.request, len(strings.Fields(c.want))), c.want)
					equal(t, "key", *key, c.key)
				})
			})
		}
	}
}

func TestADenialSaysWhenToRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _ := start(t, "name: r, limits: 1/90s")
		client := intercepted(t, n, grpclimit.Options{})
		var header, trailer metadata.MD
		must(client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Header(&header)))
		equal(t, "header", strings.Join(header.Get("ratelimit-policy"), ""), `"r";q=1;w=90`)

		_, err := client.Check(t.Context(), &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		denial := status.Convert(err)
		equal(t, "message", denial.Message(), "You have exceeded 1 request per 90 seconds. Try again in 90 seconds.")
		equal(t, "delay", denial.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration(), 90*time.Second)
		equal(t, "pushback", strings.Join(trailer.Get("grpc-retry-pushback-ms"), ""), "90000")
	})
}

func TestAClientsOwnRetriesWaitLongEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, _ := start(t, "name: r, limits: 1/min")
		client := intercepted(t, n, grpclimit.Options{}, grpc.WithDefaultServiceConfig(`{"methodConfig": [{"name": [{}], "retryPolicy": {
			"maxAttempts": 2, "initialBackoff": "0.1s", "maxBackoff": "0.1s", "backoffMultiplier": 1, "retryableStatusCodes": ["RESOURCE_EXHAUSTED"]}}]}`))
		began := time.Now()
		equal(t, "outcomes", outcomes(t.Context(), client, false, "", 2), "SERVING SERVING")
		equal(t, "time", time.Since(began), time.Minute)
	})
}

func TestAHandlersTestSuppliesADecision(t *testing.T) {
	var settled int64
	ctx := grpclimit.WithDecision(t.Context(), node.Decision{OverLimit: true}, func(_ string, cost int64) { settled = cost })
	reply := must(service{}.Check(ctx, &healthpb.HealthCheckRequest{Service: "cheap"}))
	equal(t, "answer", reply.GetStatus(), healthpb.HealthCheckResponse_NOT_SERVING)
	equal(t, "settled", settled, 1)
}

func TestCheckNamesWhatRulesLack(t *testing.T) {
	err := grpclimit.Options{}.Check(parse(
		"name: call, limits: 1/s, key: func:f",
		"name: edge, limits: 1/s, cost_from: jwt:cost, match: {domain: edge}",
		"name: http, limits: 1/s, key: func:f, match: {path: /}"))
	equal(t, "error", err.Error(), `rule "call": key: func:f needs a Go function "f" in Options.KeyFuncs`+"\n"+
		`rule "edge": cost_from: jwt:cost needs a token, and Envoy sends none; put the claim in a descriptor entry`)
}

func TestATokenMayBeInOtherMetadata(t *testing.T) {
	n, key := start(t, "name: r, limits: 1/h, key: jwt:sub")
	options := grpclimit.Options{
		VerifyJWT: func(token string) (map[string]any, error) { return map[string]any{"sub": token}, nil },
		JWTFrom:   []policy.Source{{Kind: policy.FromHeader, Name: "X-Token"}},
	}
	ctx := metadata.AppendToOutgoingContext(t.Context(), "x-token", "ann")
	equal(t, "calls", outcomes(ctx, intercepted(t, n, options), false, "", 2), "SERVING ResourceExhausted")
	equal(t, "key", *key, "ann")
}

func TestWhatACallDoesNotHaveIsRefused(t *testing.T) {
	options := grpclimit.Options{JWTFrom: []policy.Source{{Kind: policy.FromQuery, Name: "token"}}}
	err := options.Check(parse("name: r, limits: 1/h, key: body:email"))
	for _, want := range []string{"has no query", "body:email needs the HTTP request's body"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
