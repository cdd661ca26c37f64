package recipes

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"connectrpc.com/connect"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weir/weir/httplimit"
)

type limiter = func(http.Handler) http.Handler

// Each router below serves POST /login, which answers in the way that its query names,
// and POST /chat, which answers with its usage.
const chatAnswer = `{"usage":{"total_tokens":400}}`

func chiRouter(limit limiter) http.Handler {
	router := chi.NewRouter()
	router.Use(limit)
	router.Post("/login", func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "welcome":
			_, _ = io.WriteString(w, "Welcome")
		case "body":
			http.Error(w, "Wrong password", http.StatusUnauthorized)
		case "status", "error":
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	router.Post("/chat", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, chatAnswer) })
	return router
}

func echoRouter(limit limiter) http.Handler {
	e := echo.New()
	e.Use(echo.WrapMiddleware(limit))
	e.POST("/login", func(c echo.Context) error {
		switch c.QueryString() {
		case "welcome":
			return c.String(http.StatusOK, "Welcome")
		case "body":
			return c.String(http.StatusUnauthorized, "Wrong password")
		case "status":
			return c.NoContent(http.StatusUnauthorized)
		case "error":
			return echo.ErrUnauthorized
		}
		return c.NoContent(http.StatusOK)
	})
	e.POST("/chat", func(c echo.Context) error { return c.String(http.StatusOK, chatAnswer) })
	return e
}

func ginRouter(limit limiter) http.Handler {
	engine := ginEngine()
	engine.Use(Gin(limit))
	return ginRoutes(engine)
}

// ginEngine turns errors into 401 once all else has run, as gin's users do.
func ginEngine() *gin.Engine {
	gin.SetMode(gin.TestMode)
	engine := gin.New()
	engine.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.Status(http.StatusUnauthorized)
		}
	})
	return engine
}

func ginRoutes(engine *gin.Engine) http.Handler {
	engine.POST("/login", func(c *gin.Context) {
		switch c.Request.URL.RawQuery {
		case "welcome":
			c.String(http.StatusOK, "Welcome")
		case "body":
			c.JSON(http.StatusUnauthorized, "Wrong password")
		case "status":
			c.Status(http.StatusUnauthorized)
		case "error":
			_ = c.Error(errors.New("wrong password"))
		}
	})
	engine.POST("/chat", func(c *gin.Context) { c.String(http.StatusOK, chatAnswer) })
	return engine
}

// plainGinRouter has the shortest adapter, which never writes to the middleware.
func plainGinRouter(limit limiter) http.Handler {
	engine := ginEngine()
	engine.Use(func(c *gin.Context) {
		limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { c.Next() })).ServeHTTP(c.Writer, c.Request)
		c.Abort()
	})
	return ginRoutes(engine)
}

func routers() map[string]func(limiter) http.Handler {
	return map[string]func(limiter) http.Handler{
		"chi": chiRouter, "echo": echoRouter, "gin": ginRouter,
		"around gin": func(limit limiter) http.Handler { return limit(ginRoutes(ginEngine())) },
	}
}

func TestOnlyFailedLoginsAreCounted(t *testing.T) {
	all := routers()
	all["plain gin"] = plainGinRouter
	for name, route := range all {
		for _, failure := range []string{"body", "status", "error"} {
			t.Run(name+"/"+failure, func(t *testing.T) {
				router := route(httplimit.Middleware(start(t, policyOf("login")), httplimit.Options{}))
				expect(t, router, "POST /login?welcome", "", times(8, 200)...)
				expect(t, router, "POST /login?"+failure, "", 401, 401, 401, 429, 429, 429, 429, 429)
			})
		}
	}
}

func TestAnEmptySuccessIsNotCounted(t *testing.T) {
	for name, route := range routers() {
		t.Run(name, func(t *testing.T) {
			expect(t, route(httplimit.Middleware(start(t, policyOf("login")), httplimit.Options{})), "POST /login", "", times(8, 200)...)
		})
	}
}

func TestTheBodySettlesTheCost(t *testing.T) {
	const budget = `rules: [{name: chat, limits: 1000/month, cost: 1, settle_from: "response:usage.total_tokens"}]`
	for name, route := range routers() {
		t.Run(name, func(t *testing.T) {
			expect(t, route(httplimit.Middleware(start(t, budget), httplimit.Options{})), "POST /chat", "", 200, 200, 200, 429)
		})
	}
}

func TestConnectMethodsAreLimitedInEachProtocol(t *testing.T) {
	type text = wrapperspb.StringValue
	const login, other = "/shop.Accounts/Login", "/shop.Accounts/Other"
	checkPassword := func(_ context.Context, password *text) (*text, error) {
		if password.GetValue() != "right" {
			return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("wrong password"))
		}
		return wrapperspb.String("Welcome"), nil
	}
	safe := connect.WithIdempotency(connect.IdempotencyNoSideEffects)
	mux := http.NewServeMux()
	mux.Handle(login, connect.NewUnaryHandlerSimple(login, checkPassword, safe))
	mux.Handle(other, connect.NewUnaryHandlerSimple(other, checkPassword, safe))

	for name, c := range map[string]struct {
		protocol connect.ClientOption
		// gRPC-Web ends a successful call inside its body, so that call stays charged.
		successes, failures int
	}{
		"Connect":     {connect.WithProtoJSON(), 8, 3},
		"Connect GET": {connect.WithHTTPGet(), 8, 3},
		"gRPC":        {connect.WithGRPC(), 8, 3},
		"gRPC-Web":    {connect.WithGRPCWeb(), 1, 2},
	} {
		t.Run(name, func(t *testing.T) {
			n := start(t, policyOf("rpc-login"))
			handler := httplimit.Middleware(n, httplimit.Options{Deny: DenyConnect})(mux)
			server := httptest.NewUnstartedServer(handler)
			server.EnableHTTP2 = true
			server.StartTLS()
			defer server.Close()
			call := func(method, password string) error {
				client := connect.NewClient[text, text](server.Client(), server.URL+method, c.protocol, safe)
				_, err := client.CallUnary(t.Context(), connect.NewRequest(wrapperspb.String(password)))
				return err
			}

			for range c.successes {
				if err := call(login, "right"); err != nil {
					t.Fatal(err)
				}
			}
			want := append(slices.Repeat([]connect.Code{connect.CodeUnauthenticated}, c.failures), connect.CodeResourceExhausted)
			for i, code := range want {
				if err := call(login, "wrong"); connect.CodeOf(err) != code {
					t.Errorf("failure %d: got %v, want %v", i+1, err, code)
				}
			}
			if err := call(other, "right"); err != nil {
				t.Errorf("another method: %v", err)
			}
		})
	}
}
