package main

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
)

// startCluster starts a Redis Cluster, and returns its first primary.
func startCluster(size int) (first *store, err error) {
	const slots = 16384
	ctx := context.Background()
	for i := 0; i < size && err == nil; i++ {
		var s *store
		var busPort string
		if s, busPort, err = startPrimary(); err != nil {
			break
		}
		if first == nil {
			first = s
		} else {
			first.others = append(first.others, s)
		}
		host, port, _ := net.SplitHostPort(s.Options().Addr)
		err = errors.Join(s.ClusterAddSlotsRange(ctx, i*slots/size, (i+1)*slots/size-1).Err(), first.Do(ctx, "cluster", "meet", host, port, busPort).Err())
	}
	if err == nil {
		err = await("the Cluster", func() bool {
			return !slices.ContainsFunc(first.primaries(), func(s *store) bool { return !strings.Contains(s.ClusterInfo(ctx).Val(), "cluster_state:ok") })
		})
	}
	if err != nil && first != nil {
		first.close()
	}
	return first, err
}

func startPrimary() (_ *store, busPort string, _ error) {
	bus, err := freeAddr()
	if err != nil {
		return nil, "", err
	}
	dir, err := os.MkdirTemp("", "weir-bench")
	if err != nil {
		return nil, "", err
	}
	_, busPort, _ = net.SplitHostPort(bus)
	s, err := startStore("--cluster-enabled", "yes", "--cluster-port", busPort, "--dir", dir)
	if err != nil {
		return nil, "", errors.Join(err, os.Remove(dir))
	}
	s.clusterDir = dir
	return s, busPort, nil
}

func (s *store) primaries() []*store { return append([]*store{s}, s.others...) }
