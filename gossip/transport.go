package gossip

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	maxPacket      = 2048 // above anything that a node sends
	maxOpenStreams = 256  // past it, incoming connections are closed at once
	errorPause     = 50 * time.Millisecond

	// maxQueuedPackets may wait to be decrypted, and as many again to be handled. That
	// is room for 15 of the largest messages at once.
	maxQueuedPackets = 4096
)

// transport is memberlist's way to the network. Unlike the stock one it enforces
// where a node may send, ends dials and streams at shutdown, and does not allocate
// 64 KiB for every packet.
type transport struct {
	network    network
	permit     func(netip.Addr) error
	advertised netip.AddrPort
	listener   net.Listener
	socket     net.PacketConn

	packets     chan *memberlist.Packet
	streams     chan net.Conn
	openStreams atomic.Int32

	ctx     context.Context // ends at shutdown
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func listen(nw network, s *settings) (*transport, error) {
	listener, socket, err := nw.listen(s.bind)
	if err != nil {
		return nil, err
	}
	t := &transport{
		network: nw, permit: s.permit, advertised: s.advertise, listener: listener, socket: socket,
		packets: make(chan *memberlist.Packet, maxQueuedPackets), streams: make(chan net.Conn),
	}
	if t.advertised.Port() == 0 {
		t.advertised = netip.AddrPortFrom(t.advertised.Addr(), listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.running.Go(t.readPackets)
	t.running.Go(t.acceptStreams)
	return t, nil
}

func (t *transport) readPackets() {
	buf := make([]byte, maxPacket)
	for t.ctx.Err() == nil {
		n, from, err := t.socket.ReadFrom(buf)
		if err != nil {
			sleep(t.ctx, errorPause)
			continue
		}
		select {
		case t.packets <- &memberlist.Packet{Buf: bytes.Clone(buf[:n]), From: from, Timestamp: time.Now()}:
		case <-t.ctx.Done():
		}
	}
}

func (t *transport) acceptStreams() {
	for t.ctx.Err() == nil {
		conn, err := t.listener.Accept()
		if err != nil {
			sleep(t.ctx, errorPause)
			continue
		}
		if t.openStreams.Load() >= maxOpenStreams {
			_ = conn.Close()
			continue
		}
		select {
		case t.streams <- t.track(conn):
		case <-t.ctx.Done():
			_ = conn.Close()
		}
	}
}

// A stream is a connection that does not outlive its transport.
type stream struct {
	net.Conn
	release func()
}

func (t *transport) track(conn net.Conn) net.Conn {
	t.openStreams.Add(1)
	untrack := context.AfterFunc(t.ctx, func() { _ = conn.Close() })
	return stream{conn, sync.OnceFunc(func() {
		untrack()
		t.openStreams.Add(-1)
	})}
}

// Write closes a broken stream: memberlist abandons one, unclosed, if its first
// write fails.
func (s stream) Write(b []byte) (int, error) {
	n, err := s.Conn.Write(b)
	if err != nil {
		_ = s.Close()
	}
	return n, err
}

func (s stream) Close() error {
	s.release()
	return s.Conn.Close()
}

// destination vets an address. Every packet and connection passes through here,
// also those that a peer asks for. Its errors are no *net.OpError, which memberlist
// would hold against the peer.
func (t *transport) destination(text string) (netip.AddrPort, error) {
	addr, err := netip.ParseAddrPort(text)
	if err != nil {
		return addr, err
	}
	return addr, errors.Join(t.ctx.Err(), t.permit(addr.Addr()))
}

func (t *transport) WriteTo(b []byte, to string) (time.Time, error) {
	addr, err := t.destination(to)
	if err == nil {
		_, err = t.socket.WriteTo(b, net.UDPAddrFromAddrPort(addr))
	}
	return time.Now(), err
}

func (t *transport) DialTimeout(to string, timeout time.Duration) (net.Conn, error) {
	addr, err := t.destination(to)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(t.ctx, timeout)
	defer cancel()
	conn, err := t.network.dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	return t.track(conn), nil
}

func (t *transport) FinalAdvertiseAddr(string, int) (net.IP, int, error) {
	return t.advertised.Addr().AsSlice(), int(t.advertised.Port()), nil
}

func (t *transport) PacketCh() <-chan *memberlist.Packet { return t.packets }

func (t *transport) StreamCh() <-chan net.Conn { return t.streams }

func (t *transport) Shutdown() error {
	t.cancel()
	err := errors.Join(t.listener.Close(), t.socket.Close())
	t.running.Wait()
	return err
}

// sleep returns early if ctx ends.
func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
