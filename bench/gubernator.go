package main

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	guber "github.com/gubernator-io/gubernator/v2"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
)

func gubernator() contender {
	// Batching holds a request for 500 µs, which costs more than it saves at these loads.
	return contender{"Gubernator", func(f *fleet) error { return f.startGubernator(guber.Behavior_NO_BATCHING) }}
}

func gubernatorGlobal() contender {
	return contender{"Gubernator GLOBAL", func(f *fleet) error { return f.startGubernator(guber.Behavior_GLOBAL) }}
}

// awayFromOwner calls a Gubernator on the one of two nodes that does not own the hot key.
func awayFromOwner(c contender) contender {
	return contender{c.name + ", not the key's owner", func(f *fleet) error {
		f.nodes = 2
		err := c.start(f)
		slices.Reverse(f.allow)
		return err
	}}
}

// startGubernator embeds the nodes, with a fixed list of peers and no tracing.
// The owner of the hot key comes first.
func (f *fleet) startGubernator(behavior guber.Behavior) error {
	var instances []*guber.V1Instance
	var peers []guber.PeerInfo
	f.closers = append(f.closers, func() error { return closeGubernator(instances, behavior) })
	for range f.nodes {
		instance, addr, err := f.serveGubernator()
		if err != nil {
			return err
		}
		instances, peers = append(instances, instance), append(peers, guber.PeerInfo{GRPCAddress: addr})
	}
	for i, instance := range instances {
		view := slices.Clone(peers)
		view[i].IsOwner = true
		instance.SetPeers(view)
		owner, err := instance.GetPeer(context.Background(), ruleName+"_"+hotKey)
		if err != nil {
			return err
		}
		f.allow = append(f.allow, f.askGubernator(instance, behavior))
		if owner.Info().IsOwner {
			f.allow[0], f.allow[i] = f.allow[i], f.allow[0]
		}
	}
	return nil
}

// closeGubernator first lets GLOBAL's timers run out: Close deadlocks while two
// of them are pending. Should it all the same, the nodes are left behind, idle.
func closeGubernator(instances []*guber.V1Instance, behavior guber.Behavior) error {
	if behavior == guber.Behavior_GLOBAL {
		time.Sleep(500 * time.Millisecond)
	}
	var errs []error
	for _, instance := range instances {
		closed := make(chan error, 1)
		go func() { closed <- instance.Close() }()
		select {
		case err := <-closed:
			errs = append(errs, err)
		case <-time.After(time.Second):
		}
	}
	return errors.Join(errs...)
}

func (f *fleet) serveGubernator() (*guber.V1Instance, string, error) {
	listener, err := net.Listen("tcp", anyLoopbackPort)
	if err != nil {
		return nil, "", err
	}
	server, log, addr := grpc.NewServer(), logrus.New(), listener.Addr().String()
	log.SetOutput(io.Discard)
	f.closers = append(f.closers, func() error { server.Stop(); return listener.Close() })
	instance, err := guber.NewV1Instance(guber.Config{GRPCServers: []*grpc.Server{server}, AdvertiseAddr: addr, Logger: log})
	if err != nil {
		return nil, "", err
	}
	go func() { _ = server.Serve(listener) }()
	return instance, addr, nil
}

func (f *fleet) askGubernator(instance *guber.V1Instance, behavior guber.Behavior) allowFunc {
	return func(key string) bool {
		reply, err := instance.GetRateLimits(context.Background(), &guber.GetRateLimitsReq{Requests: []*guber.RateLimitReq{{
			Name: ruleName, UniqueKey: key, Hits: 1, Limit: f.count, Burst: f.capacity(), Duration: f.per.Milliseconds(),
			Algorithm: guber.Algorithm_LEAKY_BUCKET, Behavior: behavior,
		}}})
		if err != nil || reply.Responses[0].Error != "" {
			f.errors.Add(1)
			return false
		}
		return reply.Responses[0].Status == guber.Status_UNDER_LIMIT
	}
}
