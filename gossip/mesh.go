package gossip

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
)

// Close repeats its goodbye until every peer has answered, for this long at most.
const (
	goodbyeTimeout  = 200 * time.Millisecond
	goodbyeInterval = 20 * time.Millisecond
)

// Options are what a node itself supplies to its mesh.
//
// The callbacks are optional. They run in order on one goroutine, perhaps before
// Start has returned and never after Close has. They may call any method but Close.
// While one is slow, up to 1024 messages or 32 MiB wait and the rest are dropped;
// events always wait.
type Options struct {
	// Name identifies this run of this node, in 1 to 255 bytes. Never reuse one.
	Name string

	// Fleet keeps fleets apart: nodes join only if theirs are equal.
	Fleet string

	// Logger gets warnings, each kind at most once a minute. Nil logs nothing.
	Logger *slog.Logger

	// OnEvent hears of each peer that it Joined, and then that it Left or Died.
	OnEvent func(Event)

	// OnMessage hears from a peer only between those events. It may keep the payload.
	// An error counts the message as malformed.
	OnMessage func(from string, payload []byte) error
}

// Stats counts messages since Start. Membership traffic counts only when it is
// malformed or meets a full queue.
type Stats struct {
	// Sent were handed to the network.
	Sent uint64
	// Received were accepted by OnMessage.
	Received uint64
	// Malformed could not be decoded, or had another fleet, secret or version.
	Malformed uint64
	// Dropped were too large, met a full queue or a failing socket, lost some of
	// their fragments, or were to or from a node that is no member.
	Dropped uint64
}

// A Mesh is one node's membership of a fleet. It is safe for concurrent use.
type Mesh struct {
	opts      Options
	addr      netip.AddrPort
	roster    *roster
	discovery *discovery
	assembler assembler
	log       *logbook

	list    *memberlist.Memberlist
	started chan struct{} // closed once list is set

	splitting sync.Mutex // held while a message's fragments are sent
	lastSplit uint32     // that message's number

	sent, received, dropped atomic.Uint64

	ctx      context.Context // ends when Close begins
	cancel   context.CancelFunc
	running  sync.WaitGroup
	closing  sync.Once
	closeErr error
}

// Start binds the sockets and looks for peers in the background. Seeds that cannot
// be resolved or reached are no error.
func Start(cfg Config, opts Options) (*Mesh, error) {
	m, err := start(cfg, opts, systemNetwork{})
	if err != nil {
		return nil, fmt.Errorf("gossip: %w", err)
	}
	return m, nil
}

func start(cfg Config, opts Options, nw network) (*Mesh, error) {
	if opts.Name == "" || len(opts.Name) > maxNameLength {
		return nil, fmt.Errorf("the node's name has %d bytes: want 1 to %d", len(opts.Name), maxNameLength)
	}
	s, err := cfg.resolve(nw)
	if err != nil {
		return nil, err
	}
	t, err := listen(nw, &s)
	if err != nil {
		return nil, err
	}
	m := &Mesh{opts: opts, addr: t.advertised, roster: newRoster(), log: newLogbook(opts.Logger), started: make(chan struct{})}
	m.discovery = newDiscovery(m.addr, m.roster, m.join)
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.list, err = memberlist.Create(m.memberlistConfig(&s, t))
	close(m.started)
	if err != nil {
		m.cancel()
		_ = t.Shutdown()
		return nil, err
	}
	m.running.Go(m.dispatch)
	m.running.Go(m.expirePartials)
	m.running.Go(func() { m.discovery.run(m.ctx) })
	for _, seed := range s.seeds {
		m.running.Go(func() { m.discovery.watchSeed(m.ctx, nw, seed, m.log) })
	}
	return m, nil
}

// Addr returns the ip:port at which peers reach this node.
func (m *Mesh) Addr() string { return m.addr.String() }

// Peers returns the names of the other live nodes, sorted. It may be ahead of the
// events delivered so far.
func (m *Mesh) Peers() []string { return slices.Sorted(maps.Keys(m.roster.snapshot())) }

// Stats returns the counts so far.
func (m *Mesh) Stats() Stats {
	return Stats{
		Sent: m.sent.Load(), Received: m.received.Load(), Malformed: m.log.malformed.Load(),
		Dropped: m.dropped.Load() + m.assembler.abandoned.Load() + m.log.overflowed.Load(),
	}
}

// Introduce tells the mesh of other nodes' Addr, and returns at once. Those that are
// not members are tried for a minute. Repeating an address, or including this
// node's own, causes no traffic of its own. Anything but an ip:port is ignored.
func (m *Mesh) Introduce(addrs []string) {
	for _, text := range addrs {
		if addr, err := netip.ParseAddrPort(text); err == nil {
			m.discovery.remember(addr, mentionMemory)
		}
	}
}

func (m *Mesh) join(addr netip.AddrPort) error {
	_, err := m.list.Join([]string{addr.String()})
	if err != nil {
		m.log.warn("gossip cannot join a peer", "addr", addr, "error", err)
	}
	return err
}

// Send sends up to MaxPayload bytes to a peer over UDP, with no promise of delivery.
// It returns once it has written a packet for every 1,000 bytes, and does not keep
// the payload. What it cannot send counts as dropped.
func (m *Mesh) Send(peer string, payload []byte) {
	addr, known := m.roster.addrOf(peer)
	if known && len(payload) <= MaxPayload && m.postMessage(addr, payload) {
		m.sent.Add(1)
	} else {
		m.dropped.Add(1)
	}
}

func (m *Mesh) postMessage(to netip.AddrPort, payload []byte) (sent bool) {
	if len(payload) <= packetPayload {
		return m.post(to, kindPayload, payload)
	}
	// Messages take turns, or many goroutines could exceed the peer's maxPartialsPerPeer.
	m.splitting.Lock()
	defer m.splitting.Unlock()
	m.lastSplit++
	buf := make([]byte, 0, fragmentHeaderLength+packetPayload)
	for i := range fragmentCount(len(payload)) {
		if !m.post(to, kindFragment, fragmentOf(m.lastSplit, payload, i).appendTo(buf)) {
			return false
		}
	}
	return true
}

func (m *Mesh) post(to netip.AddrPort, kind envelopeKind, payload []byte) (sent bool) {
	node := &memberlist.Node{Addr: to.Addr().AsSlice(), Port: to.Port()}
	buf := make([]byte, 0, maxEnvelope) // of constant size, so that it stays on the stack
	return m.list.SendBestEffort(node, envelope{kind, m.opts.Name, payload}.appendTo(buf)) == nil
}

// receive runs on memberlist's goroutine, outside its lock. It keeps b: memberlist
// has no buffers to reuse, and passes on the transport's or a newly decrypted one.
func (m *Mesh) receive(b []byte) {
	<-m.started
	e, err := decodeEnvelope(b)
	if err != nil {
		m.log.reject("error", err)
		return
	}
	switch e.kind {
	case kindPayload:
		m.enqueue(e.from, e.payload)
	case kindFragment:
		if err := m.receiveFragment(e); err != nil {
			m.log.reject("peer", e.from, "error", err)
		}
	case kindGoodbye:
		if addr, ok := m.roster.leave(e.from); ok {
			m.discovery.forget(addr)
			m.post(addr, kindFarewell, nil)
		}
	case kindFarewell:
		// One that arrives before Close was meant for an earlier node at this address.
		if m.ctx.Err() != nil {
			m.roster.leave(e.from)
		}
	}
}

func (m *Mesh) receiveFragment(e envelope) error {
	f, err := decodeFragment(e.payload)
	if err != nil {
		return err
	}
	if _, member := m.roster.addrOf(e.from); !member {
		if f.index == 0 { // so that the message counts once
			m.dropped.Add(1)
		}
		return nil
	}
	payload, err := m.assembler.add(e.from, f, time.Now())
	if payload != nil {
		m.enqueue(e.from, payload)
	}
	return err
}

func (m *Mesh) enqueue(from string, payload []byte) {
	if !m.roster.offer(from, payload) {
		m.dropped.Add(1)
	}
}

func (m *Mesh) expirePartials() {
	for m.ctx.Err() == nil {
		sleep(m.ctx, partialLifetime)
		m.assembler.expire(time.Now())
	}
}

// dispatch runs the callbacks.
func (m *Mesh) dispatch() {
	for m.ctx.Err() == nil {
		if n, ok := m.roster.pop(); ok {
			m.deliver(n)
			continue
		}
		select {
		case <-m.roster.pending:
		case <-m.ctx.Done():
		}
	}
}

func (m *Mesh) deliver(n notice) {
	if n.Kind != 0 {
		if m.opts.OnEvent != nil {
			m.opts.OnEvent(n.Event)
		}
		return
	}
	if m.opts.OnMessage != nil {
		if err := m.opts.OnMessage(n.Peer, n.payload); err != nil {
			m.log.reject("peer", n.Peer, "error", err)
			return
		}
	}
	m.received.Add(1)
}

// Close says goodbye to the peers and releases the sockets. It waits at most 350 ms
// for the network, and for a callback that is running. If a peer was being probed,
// one goroutine may linger for up to a second. Further calls do nothing.
func (m *Mesh) Close() error {
	m.closing.Do(func() {
		m.cancel()
		m.log.close()
		m.sayGoodbye()
		// One round is enough, since those who hear pass it on: a timeout is no failure.
		_ = m.list.Leave(gossipInterval * 3 / 2)
		m.closeErr = m.list.Shutdown()
		m.running.Wait()
	})
	return m.closeErr
}

// sayGoodbye returns when the peers' answers have emptied the roster, or time is up.
func (m *Mesh) sayGoodbye() {
	deadline := time.Now().Add(goodbyeTimeout)
	for time.Now().Before(deadline) {
		peers := m.roster.snapshot()
		if len(peers) == 0 {
			return
		}
		for _, addr := range peers {
			m.post(addr, kindGoodbye, nil)
		}
		time.Sleep(goodbyeInterval)
	}
}
