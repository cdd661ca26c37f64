package recipes

import (
	"errors"
	"net/http"

	"connectrpc.com/connect"
	"github.com/gin-gonic/gin"

	"github.com/weir/weir/httplimit"
)

// Gin turns the middleware into one of gin's.
func Gin(limit func(http.Handler) http.Handler) gin.HandlerFunc {
	return func(c *gin.Context) {
		outer := c.Writer
		limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c.Request, c.Writer = r, ginWriter{outer, w}
			defer func() { c.Writer = outer }()
			if c.Next(); len(c.Errors) == 0 { // no error handler will change the status
				outer.WriteHeaderNow()
			}
		})).ServeHTTP(outer, c.Request)
		c.Abort() // after a denial, gin would run the remaining handlers
	}
}

// ginWriter sends the body through the middleware, for settle_from.
type ginWriter struct {
	gin.ResponseWriter
	limited http.ResponseWriter
}

func (w ginWriter) Write(p []byte) (int, error)       { return w.limited.Write(p) }
func (w ginWriter) WriteString(s string) (int, error) { return w.limited.Write([]byte(s)) }

// DenyConnect refuses a call in the protocol of its client: Connect, gRPC or gRPC-Web.
func DenyConnect(w http.ResponseWriter, r *http.Request, d httplimit.Denial) {
	code := connect.CodeInternal
	switch d.Status {
	case http.StatusTooManyRequests:
		code = connect.CodeResourceExhausted
	case http.StatusUnauthorized:
		code = connect.CodeUnauthenticated
	case http.StatusBadRequest:
		code = connect.CodeInvalidArgument
	case http.StatusServiceUnavailable:
		code = connect.CodeUnavailable
	}
	_ = connect.NewErrorWriter().Write(w, r, connect.NewError(code, errors.New(d.Message)))
}
