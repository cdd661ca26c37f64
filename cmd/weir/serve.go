package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/cmd/weir/internal/server"
)

const ballastBytes = 32 << 20

type serveCmd struct {
	server.Config

	LogFormat string     `group:"Logs" enum:"text,json" default:"text" help:"text or json."`
	LogLevel  slog.Level `group:"Logs" default:"info" help:"debug, info, warn or error."`
}

func (c *serveCmd) Run(ctx context.Context) error {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	log := slog.New(slog.NewTextHandler(os.Stderr, options))
	if c.LogFormat == "json" {
		log = slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	redis.SetLogger(redisLogger{log})
	log.Info("starting", "version", version())
	// A proxy's live heap is tiny, so the collector would run many times a second.
	// These bytes are never touched: they only count toward its next goal.
	defer runtime.KeepAlive(make([]byte, ballastBytes))
	return server.Run(ctx, c.Config, log)
}

// redisLogger demotes go-redis's line for each failed dial: the node reports an
// outage once.
type redisLogger struct{ log *slog.Logger }

func (l redisLogger) Printf(ctx context.Context, format string, args ...any) {
	l.log.DebugContext(ctx, "redis client", "detail", fmt.Sprintf(format, args...))
}
