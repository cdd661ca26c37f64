// Package journal keeps sets of expiring entries in Redis, in the order of their
// changes, so that a reader fetches only what is new to it. A [Replica] is one node's
// copy of such a set. Of two entries with one ID, the one made later wins.
//
// # Stored format
//
// A journal is two keys, which expire together after its last entry:
//
//	PREFIX:v1:{control}:NAME          a sorted set
//	PREFIX:v1:{control}:NAME:version  a string: epoch, head
//
// The set's members all have the score 0, so that the commands which the ledger needs
// are enough. After a letter come big-endian fields of 8 bytes unless marked. Instants
// are Unix microseconds on Redis's clock.
//
//	c  seq, id (16), at, until, body
//	h  epoch, head, entries (4), latest until
//	i  id (16), seq, at, until
//	x  until, id (16)
//
// Each change gets a higher seq, and head is the highest. The epoch changes when Redis
// is found to have lost data.
package journal

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/runner"
)

// Forever is the Until of an entry that does not expire.
const Forever allocation.Micros = 1 << 52

// An Entry was made at At, and is in force before Until. Both are on Redis's clock. An
// entry that is written with a zero At is dated by Redis, and its Until counts from then.
type Entry struct {
	ID        [16]byte
	At, Until allocation.Micros
	Body      string
}

// A Journal names a set, and bounds it.
type Journal struct {
	Name     string
	Capacity int
	// Evict has a new entry in a full journal displace the first to end. Without it, it is refused.
	Evict bool
	// Keep is how long an entry stays after its end, to outvote older copies of itself.
	Keep time.Duration
}

// A Cursor is how far a reader has come. The zero Cursor is before everything.
type Cursor struct{ epoch, seq uint64 }

// A Page is the answer to one exchange.
type Page struct {
	Entries []Entry
	Next    Cursor
	// More says that changes remain after Next.
	More bool
	// Lost says that Redis lacks what the reader had seen, so the page starts from the beginning.
	Lost bool
	// Refused counts the writes for which there was no room.
	Refused int
}

// A Clock estimates Redis's clock from the node's monotonic one.
type Clock struct {
	epoch time.Time
	ahead atomic.Int64 // Redis's clock less Local
}

// NewClock returns a clock whose Local counts from epoch. It trusts this machine's time
// until Redis has answered.
func NewClock(epoch time.Time) *Clock {
	c := &Clock{epoch: epoch}
	c.ahead.Store(epoch.UnixMicro())
	return c
}

// Local returns the time on the node's clock.
func (c *Clock) Local() allocation.Micros { return allocation.ToMicros(time.Since(c.epoch)) }

// Now returns the time on Redis's clock.
func (c *Clock) Now() allocation.Micros { return c.Local() + allocation.Micros(c.ahead.Load()) }

// ToLocal converts an instant on Redis's clock.
func (c *Clock) ToLocal(at allocation.Micros) allocation.Micros {
	return at - allocation.Micros(c.ahead.Load())
}

// observe takes in that Redis's clock showed an instant between sent and now. It moves the
// estimate only as far as that proves it wrong, so a slow answer does not spoil it.
func (c *Clock) observe(instant, sent allocation.Micros) {
	c.ahead.Store(min(max(c.ahead.Load(), int64(instant-c.Local())), int64(instant-sent)))
}

//go:embed journal.lua
var source string

// pageSize keeps a script call to about a millisecond of Redis's time.
const pageSize = 512

// A Store is the way to a fleet's journals. It is safe for concurrent use.
type Store struct {
	client redis.UniversalClient
	prefix string
	clock  *Clock
	script *redis.Script
	runner runner.Runner
}

// NewStore does no I/O. The prefix must be one that syncer.New accepts.
func NewStore(client redis.UniversalClient, prefix string, clock *Clock) *Store {
	return &Store{client: client, prefix: strings.TrimSuffix(prefix, ":") + ":v1:{control}:", clock: clock, script: redis.NewScript(source)}
}

func (s *Store) versionKey(j Journal) string { return s.prefix + j.Name + ":version" }

// Heads returns, with one command, the cursor that a reader of each journal has when it is up to date.
func (s *Store) Heads(ctx context.Context, journals ...Journal) ([]Cursor, error) {
	keys := make([]string, len(journals))
	for i, j := range journals {
		keys[i] = s.versionKey(j)
	}
	heads := make([]Cursor, len(journals))
	err := s.runner.Run(ctx, func() error {
		versions, err := s.client.MGet(ctx, keys...).Result()
		for i, version := range versions {
			if text, _ := version.(string); len(text) == 16 {
				heads[i] = Cursor{field(text, 0), field(text, 8)}
			}
		}
		return err
	}, nil)
	if err != nil {
		return nil, err
	}
	return heads, nil
}

// Append stores entries, and reads nothing.
func (s *Store) Append(ctx context.Context, j Journal, writes ...Entry) error {
	_, err := s.call(ctx, j, Cursor{}, 0, writes)
	return err
}

// Exchange stores entries, and then reads a page of the changes after a cursor. After an
// error, the entries may be stored all the same.
func (s *Store) Exchange(ctx context.Context, j Journal, after Cursor, writes ...Entry) (Page, error) {
	return s.call(ctx, j, after, pageSize, writes)
}

// Read hands on every entry after a cursor, and moves the cursor. It hands on none twice:
// after a loss of data, it skips what was written before the cursor.
func (s *Store) Read(ctx context.Context, j Journal, cursor *Cursor, take func(Entry)) error {
	for seen := allocation.Micros(cursor.seq); ; {
		page, err := s.Exchange(ctx, j, *cursor)
		if err != nil {
			return err
		}
		for _, e := range page.Entries {
			if !page.Lost || e.At > seen {
				take(e)
			}
		}
		if *cursor = page.Next; !page.More {
			return nil
		}
	}
}

func (s *Store) call(ctx context.Context, j Journal, after Cursor, size int, writes []Entry) (Page, error) {
	args := []any{after.epoch, after.seq, j.Capacity, j.Keep.Microseconds(), j.Evict, size}
	for _, e := range writes {
		text := binary.BigEndian.AppendUint64(e.ID[:], uint64(e.At))
		args = append(args, append(binary.BigEndian.AppendUint64(text, uint64(e.Until)), e.Body...))
	}
	var reply []string
	sent := s.clock.Local()
	err := s.runner.Run(ctx, func() (err error) {
		reply, err = s.script.Run(ctx, s.client, []string{s.prefix + j.Name, s.versionKey(j)}, args...).StringSlice()
		return err
	}, nil)
	if err != nil {
		return Page{}, err
	}
	page, now, err := decodePage(reply, after)
	if err == nil {
		s.clock.observe(now, sent)
	}
	return page, err
}

var errMalformed = errors.New("a journal in Redis has a member that Weir did not write")

// decodePage reads the "c" members, and the summary that follows them.
func decodePage(reply []string, after Cursor) (_ Page, now allocation.Micros, _ error) {
	const summaryLength, seqAt, idAt, atAt, untilAt, bodyAt = 32, 1, 9, 25, 33, 41
	if len(reply) == 0 || len(reply[len(reply)-1]) != summaryLength {
		return Page{}, 0, errMalformed
	}
	members, summary := reply[:len(reply)-1], reply[len(reply)-1]
	page := Page{Next: Cursor{field(summary, 8), field(summary, 16)}, More: len(members) == pageSize, Refused: int(field(summary, 24))}
	page.Lost = after.epoch != 0 && after.epoch != page.Next.epoch
	for _, m := range members {
		if len(m) < bodyAt {
			return Page{}, 0, errMalformed
		}
		page.Entries = append(page.Entries, Entry{
			ID: [16]byte([]byte(m[idAt:atAt])), At: allocation.Micros(field(m, atAt)), Until: allocation.Micros(field(m, untilAt)), Body: m[bodyAt:],
		})
		if page.More {
			page.Next.seq = field(m, seqAt)
		}
	}
	return page, allocation.Micros(field(summary, 0)), nil
}

func field(text string, at int) uint64 { return binary.BigEndian.Uint64([]byte(text[at : at+8])) }
