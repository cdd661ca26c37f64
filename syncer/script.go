package syncer

import (
	"context"
	"embed"
	"io/fs"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// A script is the ledger's Lua source and its digest.
type script struct{ source, digest string }

// newScript joins the Lua files. Redis runs a script from the top for each call,
// making its functions anew, so the parts that a call may not need are wrapped
// in loaders.
func newScript() script {
	loader := func(name, body string) string { return "local function " + name + "()\n" + body + "end\n" }
	ledger := lua("state", "codec", "record", "view", "escrow", "reset", "grant") + loader("loadTallies", lua("tally")) + lua("apply")
	source := lua("base", "receipt", "plain") + loader("loadCounted", lua("counted")) + loader("loadLedger", ledger) +
		loader("loadStream", lua("stream")) +
		loader("loadSlots", lua("slots")) + loader("loadJournal", lua("journal")) + loader("loadRoster", lua("roster")) + lua("main")
	return script{source, redis.NewScript(source).Hash()}
}

func lua(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := fs.ReadFile(luaFiles, "lua/"+name+".lua")
		if err != nil {
			panic(err) // the file is missing from the build
		}
		source.Write(text)
	}
	return source.String()
}

// A command is a script call that the client never repeats by itself: after a
// lost reply, the script may have run.
type command struct{ *redis.StringCmd }

// NoRetry is how go-redis asks.
func (command) NoRetry() bool { return true }

// A payload is the script's argument. The client marshals it only once it has a
// connection to write to, so until written is set the call cannot have run.
type payload struct {
	request []byte
	written *atomic.Bool
}

func (p payload) MarshalBinary() ([]byte, error) {
	p.written.Store(true)
	return p.request, nil
}

// String is what a tracing hook shows.
func (payload) String() string { return "(batch)" }

func (s *Syncer) command(ctx context.Context, x *exchange, c *call, written *atomic.Bool) command {
	args := append(make([]any, 0, len(c.parts)+4), "evalsha", s.script.digest, 0)
	if c.withSource {
		args[0], args[1] = "eval", s.script.source
	}
	c.meters = s.names.meterKeysOf(x.batch, c)
	for key := range s.names.keysOf(x.batch, c) {
		args = append(args, key)
	}
	args[2] = len(args) - 3
	return command{redis.NewStringCmd(ctx, append(args, payload{x.encode(c), written})...)}
}
