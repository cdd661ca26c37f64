package engine

import (
	"slices"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/journal"
	"github.com/weir/weir/internal/engine/link"
	"github.com/weir/weir/internal/engine/schedule"
	"github.com/weir/weir/internal/inflight"
	"github.com/weir/weir/localbucket"
)

// A Path is how a line reaches its ledger.
type Path uint8

// The paths.
const (
	// NoPath is that of keys whose ledger is out of reach.
	NoPath Path = iota
	ToRedis
	// ViaPeer leads to Redis, through a peer that still has it.
	ViaPeer
	// ToPeer leads to a peer's own ledger, and ToSelf to this node's.
	ToPeer
	ToSelf
)

// A line is the way to one ledger, and all that waits for it.
type line struct {
	*link.Line
	path    Path
	shard   *shard   // if it leads to Redis
	peer    *peer    // if it leads to or through one
	backlog *backlog // of its ledger

	keys     schedule.Queue[localbucket.Bucket]
	slots    inflight.Queue
	reports  piggyback
	urgent   bool   // a follower cannot wait for the next poll
	polledAt micros // when every follower last had its turn
	pageSize int    // of journals
}

func newLine(path Path, b *backlog) *line {
	return &line{Line: link.NewLine(), path: path, backlog: b, reports: piggyback{deadline: never}, polledAt: -PollEvery, pageSize: journal.PageSize}
}

func (l *line) sameLedger(other *line) bool {
	return l == other || (l.shard != nil && other.shard != nil)
}

// A shard is one Redis primary.
type shard struct {
	number            int
	tag               int // the first that it serves
	direct, relay     *line
	backlog           backlog
	notices, closures *journal.Feed // the journal, and the stream

	bounded, approximate lossCheck
}

func newShard(number int) *shard {
	s := &shard{number: number}
	s.direct, s.relay = newLine(ToRedis, &s.backlog), newLine(ViaPeer, &s.backlog)
	s.direct.shard, s.relay.shard = s, s
	s.relay.Trip()
	return s
}

// line returns the best way to the shard, which may be down.
func (s *shard) line() *line {
	if s.direct.Down() && !s.relay.Down() {
		return s.relay
	}
	return s.direct
}

// SetShards says which primary serves each tag.
func (d *Driver) SetShards(numbers allocation.Shards, now allocation.Micros) {
	old, oldHomes := d.shards, d.homes
	d.shards = nil
	for tag, number := range numbers {
		i := slices.IndexFunc(d.shards, func(s *shard) bool { return s.number == number })
		if i < 0 {
			i, d.shards = len(d.shards), append(d.shards, findShard(number, old))
			d.shards[i].tag = tag
			d.followNotices(d.shards[i])
		}
		d.homes[tag] = d.shards[i]
	}
	for _, s := range old {
		if !slices.Contains(d.shards, s) {
			d.unfollow(s.notices, s.closures)
			d.homes[s.tag].backlog.adopt(&s.backlog)
			s.direct.backlog, s.relay.backlog = &d.homes[s.tag].backlog, &d.homes[s.tag].backlog
		}
	}
	if d.homes != oldHomes {
		d.reroute(now)
	}
}

func findShard(number int, known []*shard) *shard {
	if i := slices.IndexFunc(known, func(s *shard) bool { return s.number == number }); i >= 0 {
		return known[i]
	}
	return newShard(number)
}

// clear empties a line's queues, and hands each key that was waiting to requeue.
func (d *Driver) clear(l *line, requeue func(*localbucket.Turn), now micros) {
	d.engine.slots.Clear(&l.slots, now)
	d.gather(l, now)
	for _, waiting := range l.keys.Clear() {
		d.visit(waiting, now, func(turn *localbucket.Turn) {
			if turn.Queued() {
				requeue(turn)
			}
		})
	}
}

// enqueue puts a key whose sync is due in line, or stalls it.
func (d *Driver) enqueue(turn *localbucket.Turn) {
	switch l := d.routes[turn.ID().Tag()]; {
	case !turn.Reachable():
		turn.Stall()
	case l.keys.Add(turn.Plan().Rule(), turn.Bucket(), turn.Urgent()):
		turn.Enqueue()
	default:
		turn.Stall()
		d.recovery.again = true
	}
}

func (d *Driver) slotQueue(tag int) *inflight.Queue {
	if l := d.routes[tag]; !l.Down() {
		return &l.slots
	}
	return nil
}
