package syncer

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// ClaimLife is how long a claim keeps other nodes away, to within a second.
const ClaimLife = 10 * time.Second

// A Claim is a threshold that one node is to deliver. Unless the node renews or settles
// it within ClaimLife, any node may claim it again.
type Claim struct {
	allocation.Crossing
	queue, member string
}

// ClaimCrossings claims up to room thresholds, of all rules. A shard that fails does not
// hold back the others, so it may return claims together with an error.
func (s *Syncer) ClaimCrossings(ctx context.Context, room int) (claims []Claim, err error) {
	if err := s.learnPlacement(ctx); err != nil {
		return nil, err
	}
	queues, perCall := make([]string, allocation.Tags), allocation.Tags
	for i, tag := range rand.Perm(allocation.Tags) { // so that no tag waits behind the others
		queues[i] = s.names.queue(tag)
	}
	if s.byTag.Load() {
		queues, err = s.existing(ctx, queues)
		perCall = 1
	}
	for keys := range slices.Chunk(queues, perCall) {
		if len(claims) >= room || ctx.Err() != nil {
			break
		}
		pairs, failure := s.claimScript.Run(ctx, s.client, keys, ClaimLife.Seconds(), room-len(claims)).StringSlice()
		if failure != nil {
			err = failure
		}
		for i := 0; i+1 < len(pairs); i += 2 {
			if crossing, ok := decodeCrossing(pairs[i+1]); ok {
				claims = append(claims, Claim{crossing, pairs[i], pairs[i+1]})
			}
		}
	}
	return claims, err
}

// existing returns those of some keys that exist, in one round trip to each shard.
func (s *Syncer) existing(ctx context.Context, keys []string) (found []string, _ error) {
	pipeline, kinds := s.client.Pipeline(), make([]*redis.StatusCmd, len(keys))
	for i, key := range keys {
		kinds[i] = pipeline.Type(ctx, key)
	}
	_, err := pipeline.Exec(ctx)
	for i, kind := range kinds {
		if kind.Val() == "zset" {
			found = append(found, keys[i])
		}
	}
	return found, err
}

// Renew has a claim last for another ClaimLife.
func (s *Syncer) Renew(ctx context.Context, c *Claim) error {
	return s.claimScript.Run(ctx, s.client, []string{c.queue}, ClaimLife.Seconds(), 0, c.member).Err()
}

// Settle removes a threshold that has been delivered.
func (s *Syncer) Settle(ctx context.Context, c *Claim) error {
	return s.client.ZRem(ctx, c.queue, c.member).Err()
}

// decodeCrossing reports false for a member that Weir cannot have written.
func decodeCrossing(m string) (c allocation.Crossing, ok bool) {
	const ruleAt = 41
	rule, label, _ := strings.Cut(m[min(len(m), ruleAt):], "\x00")
	if len(label) < idSize {
		return c, false
	}
	c.Rule, c.Level, c.Tier = rule, int(m[0]), field[allocation.TierID](m, 1)
	c.Start, c.End = field[allocation.Micros](m, 9), field[allocation.Micros](m, 17)
	c.Used, c.Limit = field[allocation.Tokens](m, 25), field[allocation.Tokens](m, 33)
	c.ID, c.Name = splitLabel(label)
	return c, true
}
