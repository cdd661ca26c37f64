package server

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/weir/weir/httplimit"
	"github.com/weir/weir/internal/gateway"
)

// httpProtocols adds HTTP/2 without TLS, which gRPC clients start with no upgrade.
func httpProtocols() *http.Protocols {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &protocols
}

// isGRPC leaves out gRPC-Web, which is ordinary HTTP to a proxy.
func isGRPC(r *http.Request) bool {
	if r.ProtoMajor == 1 {
		return false
	}
	kind := r.Header.Get("Content-Type")
	return strings.HasPrefix(kind, "application/grpc") && !strings.HasPrefix(kind, "application/grpc-web")
}

// denyInProtocol refuses a gRPC call as the interceptors do. Its client would take a 429
// for UNAVAILABLE, and retry at once. This is not for forward auth, where 200 admits.
func denyInProtocol(w http.ResponseWriter, r *http.Request, d httplimit.Denial) {
	if !isGRPC(r) {
		d.ServeHTTP(w, r)
		return
	}
	denial := gateway.Denial{Status: d.Status, Decision: d.Decision}
	w.Header().Set("Content-Type", "application/grpc")
	w.Header().Set("Grpc-Status", strconv.Itoa(int(denial.GRPCCode())))
	w.Header().Set("Grpc-Message", strings.ReplaceAll(d.Message, "%", "%25"))
	if d.Decision.Rule != "" { // after an upstream's failure, the client's own retry policy decides
		w.Header().Set("Grpc-Retry-Pushback-Ms", denial.GRPCPushback())
	}
}
