package syncer

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

const liveProcesses = 32

// A crowd is processes that reserve and settle under one key's daily quota.
type crowd struct {
	testing.TB
	client *redis.Client
	syncer *Syncer
	now    allocation.Micros
	seq    int64
}

// newCrowd has some processes come and go within a day, and then the live ones settle.
func newCrowd(t testing.TB, departed int) *crowd {
	c := &crowd{TB: t, client: testenv.StartRedis(t).Client(), now: future}
	c.syncer = newSyncer(t, c.client)
	c.syncer.fakeNow = func() allocation.Micros { return c.now }
	for process := departed + liveProcesses; process > 0; process-- {
		if c.settle(process); process > liveProcesses {
			c.now += hour / 10
		}
	}
	return c
}

// settle reserves 10 tokens and gives back 3 of them. It returns the key's use.
func (c *crowd) settle(process int) allocation.Tokens {
	c.now, c.seq = c.now+allocation.Millisecond, c.seq+1
	sync := allocation.Sync{
		Key: keyOf(0), Tiers: []allocation.Tier{{Kind: allocation.FixedWindow, Count: 1e9, Capacity: 1e9, Period: 24 * hour}},
		Asks: []allocation.Ask{{Cost: 10}}, Charges: []allocation.Charge{{Number: c.seq, Tokens: -3, At: c.now}},
	}
	reply := mustExchange(c, c.syncer, &allocation.Batch{Node: allocation.NodeID(process), Seq: c.seq, Syncs: []allocation.Sync{sync}})
	return reply.Results[0].States[0].Used
}

func (c *crowd) recordSize() int64 {
	size, err := c.client.StrLen(c.Context(), c.syncer.nameOf(keyOf(0))).Result()
	check(c, err)
	return size
}

func TestRecordDoesNotGrowWithDepartedProcesses(t *testing.T) {
	t.Parallel()
	fresh, worn := newCrowd(t, 0), newCrowd(t, 256-liveProcesses)
	before := fresh.settle(1)
	if used := worn.settle(1); used != before+7*(256-liveProcesses) {
		t.Errorf("%d tokens are used, and %d without the departed", used, before)
	}
	if size := worn.recordSize(); size != fresh.recordSize() || size >= 2000 {
		t.Errorf("the record has %d bytes, and %d without the departed", size, fresh.recordSize())
	}
}
