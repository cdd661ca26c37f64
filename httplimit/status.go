package httplimit

import (
	"cmp"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/gateway"
)

// A statusRecorder remembers the status that it was given, as chi's and gin's writers do.
type statusRecorder interface{ Status() int }

// A ginWriter sends its status only with the body. Until then, another can replace it.
type ginWriter interface {
	statusRecorder
	Written() bool
	WriteHeaderNow()
}

// impliedStatus returns the status that writing the body sends, if the middleware has seen
// none. A framework may have given one to its own writer.
func impliedStatus(w http.ResponseWriter) int {
	if recorder, ok := w.(statusRecorder); ok && recorder.Status() >= http.StatusOK {
		return recorder.Status()
	}
	return http.StatusOK
}

// silentStatus returns the status of a handler that returned without writing to the
// middleware, if that can be known.
//
// For net/http it is 200. But a framework may have written to its own writer, as gin
// does, or may yet turn the handler's error into a status, as echo does.
func silentStatus(w http.ResponseWriter) (status int, known bool) {
	switch w := w.(type) {
	case ginWriter: // an unsent 200 is only the default, which an error handler may still replace
		return w.Status(), w.Written() || w.Status() != http.StatusOK
	case statusRecorder:
		return cmp.Or(w.Status(), http.StatusOK), true
	}
	switch from := packageOf(w); {
	case from == "github.com/felixge/httpsnoop": // only observes, as for otelhttp or another Middleware
		if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
			return silentStatus(wrapper.Unwrap())
		}
	case strings.HasPrefix(from, "net/http"):
		return http.StatusOK, true
	}
	return 0, false
}

func packageOf(w http.ResponseWriter) string {
	t := reflect.TypeOf(w)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

// isRPCStream reports whether a response is in a protocol that answers 200 whatever
// happens, and gives the outcome at the end: gRPC, gRPC-Web, or a Connect stream.
func isRPCStream(header http.Header) bool {
	kind := header.Get("Content-Type")
	return strings.HasPrefix(kind, "application/grpc") || strings.HasPrefix(kind, "application/connect+")
}

// rpcStatus returns the status that such a response stands for, unless that is in its body.
func rpcStatus(header http.Header) (status int, known bool) {
	code, err := strconv.ParseUint(cmp.Or(header.Get("Grpc-Status"), header.Get(http.TrailerPrefix+"Grpc-Status")), 10, 32)
	return gateway.StatusOfGRPCCode(uint32(code)), err == nil
}
