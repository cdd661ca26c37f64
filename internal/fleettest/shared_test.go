package fleettest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/testenv"
	"github.com/weir/weir/node"
)

func TestAFleetSharesALimitBesideACap(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) Dialer{
		"Cluster": func(t *testing.T) Dialer {
			addrs := testenv.StartCluster(t).Addrs
			return func() redis.UniversalClient { return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}) }
		},
		"the documented ACL": func(t *testing.T) Dialer {
			server := testenv.StartRedis(t)
			createUser(t, server, "open-sesame")
			return dialAsUser(server, "open-sesame")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rules := StartFleet(t, 3, capConfig(t, "20/year, {in_flight: 2}", "shared_limit: 100/year"), start(t)).Rules("api")
			// spend sends requests that cost 5 until one is denied, each to the next node.
			spend := func(key string) (spent, borrowed int) {
				for i := 0; ; i++ {
					slot := rules[i%len(rules)].AcquireWait(t.Context(), key, 5)
					slot.Release()
					switch d := slot.Decision; {
					case d.Fallback || !d.Allowed && d.Reason != node.ReasonOverLimit:
						t.Fatalf("%s got %+v", key, d)
					case !d.Allowed:
						return spent, borrowed
					case d.Borrowed:
						borrowed += 5
					}
					spent += 5
				}
			}
			// A node may not have heard of the others' last requests, or of their return of a hold.
			flood, borrowed := spend("batch")
			if flood < 40 || flood > 60 || flood-borrowed > 20 || borrowed == 0 {
				t.Errorf("the flood spent %d, and borrowed %d of it; want about half of the 100, and 20 of its own", flood, borrowed)
			}
			if spent, borrowed := spend("chat"); spent != 20 || borrowed != 0 {
				t.Errorf("after it, a key with a guarantee of 20 spent %d, and borrowed %d", spent, borrowed)
			}
		})
	}
}
