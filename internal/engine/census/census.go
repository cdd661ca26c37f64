// Package census counts the fleet, from what Redis and gossip each show of it.
package census

import (
	"slices"

	"github.com/weir/weir/allocation"
)

const (
	// rosterMemory is how many heartbeats in a row must show a smaller fleet before the
	// node believes it. After an outage the roster is empty, and fills as nodes return.
	rosterMemory = 3
	// maxDead bounds the memory of peers that died.
	maxDead = 4096
)

// A Census is one node's count. It is not safe for concurrent use.
type Census struct {
	alive int      // by gossip, this node included
	dead  []string // oldest first

	// rosters is the fleet's size at the last heartbeats, latest first. left and died
	// count the peers that have done so since.
	rosters    [rosterMemory]int
	left, died int
	// lapsesAt is when Redis would have dropped those on its roster that were gone
	// by then, or never while that is only the expected size.
	lapsesAt allocation.Micros
}

// New returns the count of a fleet that is expected to have some size.
func New(expected int) *Census {
	c := &Census{alive: 1, lapsesAt: allocation.Never}
	c.believe(expected)
	return c
}

// Heartbeat takes in the fleet's size from the answer to a heartbeat.
func (c *Census) Heartbeat(nodes int, now allocation.Micros) {
	for i := rosterMemory - 1; i > 0; i-- {
		c.rosters[i] = c.rosters[i-1] - c.left
	}
	c.rosters[0], c.left, c.died, c.lapsesAt = nodes, 0, 0, now+allocation.HeartbeatLife
}

// RosterLost says that heartbeats go unanswered.
func (c *Census) RosterLost() { c.believe(slices.Max(c.rosters[:])) }

func (c *Census) believe(nodes int) {
	for i := range c.rosters {
		c.rosters[i] = nodes
	}
}

// Joined says that gossip has found a peer that it did not have.
func (c *Census) Joined(name string) {
	c.alive++
	if i := slices.Index(c.dead, name); i >= 0 {
		c.dead, c.died = slices.Delete(c.dead, i, i+1), max(c.died-1, 0)
	}
}

// Left says that a peer said goodbye.
func (c *Census) Left() { c.alive, c.left = c.alive-1, c.left+1 }

// Died says that a peer fell silent. It may be alive beyond a partition.
func (c *Census) Died(name string) {
	c.alive, c.died = c.alive-1, c.died+1
	c.dead = append(c.dead[max(len(c.dead)-maxDead+1, 0):], name)
}

// Roster returns the fleet's size by the last heartbeat alone, or by gossip if that is larger.
func (c *Census) Roster() int { return max(c.rosters[0]-c.left, c.alive+c.died) }

// Size returns the number of nodes among which limits are divided. Dead peers are still
// counted, since they may be serving beyond a partition, unless Redis is down and most of
// the fleet is on this side. The same goes for nodes that Redis counted and gossip has
// never found, as just after a deploy.
func (c *Census) Size(redisDown bool, now allocation.Micros) int {
	all := max(slices.Max(c.rosters[:])-c.left, c.alive+c.died)
	switch {
	case !redisDown || 2*c.alive <= all:
		return all
	case now >= c.lapsesAt:
		return c.alive
	default:
		return max(all-len(c.dead), c.alive)
	}
}
