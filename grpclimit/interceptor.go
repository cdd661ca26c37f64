package grpclimit

import (
	"context"
	"net/http"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/weir/weir/internal/gateway"
	"github.com/weir/weir/node"
)

// UnaryServerInterceptor limits calls by n's policy, and follows it through reloads.
//
// A call over its limit fails with ResourceExhausted and a RetryInfo. One without a
// key fails with Unauthenticated, and failing closed is Unavailable. A rule that
// needs something which options lacks is logged, and its calls fail with Internal.
func UnaryServerInterceptor(n *node.Node, options Options) grpc.UnaryServerInterceptor {
	gate := gateway.New(n, options.callProtocol(), options.Logger)
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
		err = intercept(gate, Call{ctx, info.FullMethod, request}, func(ctx context.Context) (err error) {
			reply, err = handler(ctx, request)
			return err
		})
		return reply, err
	}
}

// StreamServerInterceptor is UnaryServerInterceptor for streams, which it decides
// once, as they open.
func StreamServerInterceptor(n *node.Node, options Options) grpc.StreamServerInterceptor {
	gate := gateway.New(n, options.callProtocol(), options.Logger)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return intercept(gate, Call{Context: stream.Context(), Method: info.FullMethod}, func(ctx context.Context) error {
			return handler(server, admittedStream{stream, ctx})
		})
	}
}

type admittedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s admittedStream) Context() context.Context { return s.ctx }

// intercept holds a call or a stream from its decision to its end.
func intercept(gate *gateway.Gate[Call], call Call, handle func(context.Context) error) error {
	ctx := &gateway.Context{Context: call.Context}
	target := gateway.Target{Host: call.authority(), GRPCMethod: call.Method}
	if denial := gate.Admit(call.Context, call, target, &ctx.Ticket); denial != nil {
		return refuse(call.Context, denial)
	}
	if ctx.Ticket.Empty() {
		return handle(call.Context)
	}
	defer ctx.Ticket.Release()
	header := http.Header{}
	ctx.Ticket.SetHeaders(header)
	// Metadata is advice: the call goes on if an outer interceptor has already sent it.
	_ = grpc.SetHeader(ctx, toMetadata(header))
	err := handle(ctx)
	if ctx.Err() == nil { // hanging up earns no refund
		ctx.Ticket.Finish(gateway.StatusOfGRPCCode(uint32(status.Code(err))))
	}
	return err
}

// refuse sets trailers alone, since a client's own retries stop once it has headers.
func refuse(ctx context.Context, denial *gateway.Denial) error {
	if err := ctx.Err(); err != nil {
		return status.FromContextError(err).Err()
	}
	header := http.Header{}
	denial.SetHeaders(header)
	trailer, refusal := toMetadata(header), status.New(codes.Code(denial.GRPCCode()), denial.Message)
	if wait := denial.RetryAfter(); wait > 0 {
		if detailed, err := refusal.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)}); err == nil {
			refusal = detailed
		}
	}
	trailer.Set("grpc-retry-pushback-ms", denial.GRPCPushback())
	_ = grpc.SetTrailer(ctx, trailer) // fails only outside a server
	return refusal.Err()
}

func toMetadata(header http.Header) metadata.MD {
	md := make(metadata.MD, len(header))
	for name, values := range header {
		md.Set(name, values...)
	}
	return md
}
