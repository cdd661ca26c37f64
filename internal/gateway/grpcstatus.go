package gateway

import (
	"net/http"
	"strconv"
	"time"
)

// StatusOfGRPCCode returns the HTTP status that a gRPC code stands for in a rule's
// count. The mapping is that of google/rpc/code.proto.
func StatusOfGRPCCode(code uint32) int {
	statuses := [...]int{
		0:  http.StatusOK,
		1:  499,                            // CANCELLED
		2:  http.StatusInternalServerError, // UNKNOWN
		3:  http.StatusBadRequest,          // INVALID_ARGUMENT
		4:  http.StatusGatewayTimeout,      // DEADLINE_EXCEEDED
		5:  http.StatusNotFound,
		6:  http.StatusConflict,        // ALREADY_EXISTS
		7:  http.StatusForbidden,       // PERMISSION_DENIED
		8:  http.StatusTooManyRequests, // RESOURCE_EXHAUSTED
		9:  http.StatusBadRequest,      // FAILED_PRECONDITION
		10: http.StatusConflict,        // ABORTED
		11: http.StatusBadRequest,      // OUT_OF_RANGE
		12: http.StatusNotImplemented,
		13: http.StatusInternalServerError,
		14: http.StatusServiceUnavailable,
		15: http.StatusInternalServerError, // DATA_LOSS
		16: http.StatusUnauthorized,        // UNAUTHENTICATED
	}
	if code >= uint32(len(statuses)) {
		return http.StatusInternalServerError
	}
	return statuses[code]
}

// GRPCCode returns the code that refuses a gRPC call.
func (d *Denial) GRPCCode() uint32 {
	switch d.Status {
	case http.StatusTooManyRequests, http.StatusRequestEntityTooLarge:
		return 8 // RESOURCE_EXHAUSTED
	case http.StatusUnauthorized:
		return 16 // UNAUTHENTICATED
	case http.StatusBadRequest:
		return 3 // INVALID_ARGUMENT
	case http.StatusServiceUnavailable, http.StatusBadGateway, http.StatusGatewayTimeout:
		return 14 // UNAVAILABLE
	default:
		return 13 // INTERNAL
	}
}

// GRPCPushback returns the grpc-retry-pushback-ms trailer, which a client's retry policy obeys.
func (d *Denial) GRPCPushback() string {
	if wait := d.RetryAfter(); wait > 0 {
		return strconv.FormatInt((wait + time.Millisecond - 1).Milliseconds(), 10)
	}
	return "-1" // do not retry
}
