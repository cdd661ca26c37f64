package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/weir/weir/internal/gateway/adminapi"
	"github.com/weir/weir/node"
)

type statusCmd struct{ remote }

func (c *statusCmd) Run(ctx context.Context) error {
	s, err := adminapi.Get[node.Status](ctx, c.client(), "/status")
	if err != nil {
		return err
	}
	return c.print(s, func(w io.Writer) {
		fmt.Fprintf(w, "node\t%s\nmode\t%s\nfleet size\t%d\n", s.Name, s.Mode, s.Nodes)
		fmt.Fprintf(w, "peers\t%s\n", cmp.Or(strings.Join(s.Peers, ", "), "none"))
		printStore(w, &s)
		if s.StoreError != "" {
			fmt.Fprintf(w, "last store error\t%s (%s)\n", s.StoreError, s.StoreErrorAt.Format(time.RFC3339))
		}
		fmt.Fprintf(w, "keys\t%d\npolicy\t%s\n", s.Keys, s.PolicyHash)
		fmt.Fprintf(w, "overrides\t%d\nbans\t%d\n", s.Overrides, s.Bans)
		for _, line := range [][2]string{
			{"switched to shadow", strings.Join(s.Shadows, ", ")},
			{"policy error", s.PolicyError}, {"override error", s.OverrideError}, {"notice error", s.NoticeError},
		} {
			if line[1] != "" {
				fmt.Fprintf(w, "%s\t%s\n", line[0], line[1])
			}
		}
	})
}

func printStore(w io.Writer, s *node.Status) {
	switch {
	case s.Mode == node.ModeAlone:
		fmt.Fprintln(w, "store\tthis process")
		return
	case s.Shards == 0:
		fmt.Fprintln(w, "store\tthe nodes' memory; the fleet has no Redis")
	default:
		fmt.Fprintf(w, "store\tRedis, %d of %d shards failing, %d slow\n", s.ShardsDown, s.Shards, s.ShardsSlow)
	}
	if holders := describeLedger(s.Ledger); holders != "" { // an older node does not say
		fmt.Fprintf(w, "ledger\t%s\n", holders)
	}
}

// describeLedger says who keeps the counts of what part of the keys.
func describeLedger(l node.Ledger) string {
	var parts []string
	add := func(groups int, holder string) {
		if groups > 0 {
			parts = append(parts, fmt.Sprintf("%.0f%% %s", 100*float64(groups)/float64(l.Redis+l.Relayed+l.Peers+l.Here+l.Nobody), holder))
		}
	}
	add(l.Redis, "in Redis")
	add(l.Relayed, "in Redis, through a peer")
	add(l.Peers, "on peers")
	add(l.Here, "on this node")
	add(l.Nobody, "with nobody, so rules follow on_outage")
	return strings.Join(parts, "; ")
}
