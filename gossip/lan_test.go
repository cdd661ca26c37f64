package gossip

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
)

// A lan is a network in memory. It opens no socket, whatever its addresses.
type lan struct {
	mu    sync.Mutex
	ports map[netip.AddrPort]*port
	sides map[netip.AddrPort]int // traffic passes only within a side
	names map[string][]netip.Addr
	dials map[netip.AddrPort]int
	wire  bytes.Buffer // every packet sent
	loss  float64
	rand  *rand.Rand
}

func newLAN() *lan {
	return &lan{
		ports: map[netip.AddrPort]*port{}, sides: map[netip.AddrPort]int{}, names: map[string][]netip.Addr{},
		dials: map[netip.AddrPort]int{}, rand: rand.New(rand.NewPCG(1, 1)),
	}
}

func (l *lan) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// move puts nodes on a side of a partition. All start on side 0.
func (l *lan) move(side int, nodes ...*testNode) {
	l.locked(func() {
		for _, n := range nodes {
			l.sides[n.addr] = side
		}
	})
}

func (l *lan) publish(name string, ips ...string) {
	l.locked(func() {
		l.names[name] = nil
		for _, ip := range ips {
			l.names[name] = append(l.names[name], netip.MustParseAddr(ip))
		}
	})
}

func (l *lan) dialsTo(addr string) (n int) {
	l.locked(func() { n = l.dials[netip.MustParseAddrPort(addr)] })
	return n
}

func (l *lan) route(from, to netip.AddrPort) *port {
	if l.sides[from] != l.sides[to] {
		return nil
	}
	return l.ports[to]
}

// A port is one node's attachment to a lan.
type port struct {
	lan     *lan
	addr    netip.AddrPort
	streams chan net.Conn
	packets chan packet
	closed  chan struct{}
	close   func()
}

type packet struct {
	from netip.AddrPort
	data []byte
}

func (l *lan) attach() *port {
	p := &port{lan: l, streams: make(chan net.Conn), packets: make(chan packet, 4096), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() {
		l.locked(func() { delete(l.ports, p.addr) })
		close(p.closed)
	})
	return p
}

func (p *port) listen(addr netip.AddrPort) (net.Listener, net.PacketConn, error) {
	p.addr = addr
	p.lan.locked(func() { p.lan.ports[addr] = p })
	return p, packetPort{port: p}, nil
}

func (p *port) dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	var peer *port
	p.lan.locked(func() {
		p.lan.dials[addr]++
		peer = p.lan.route(p.addr, addr)
	})
	var accept chan net.Conn // nil, so silent, without a route
	if peer != nil {
		accept = peer.streams
	}
	near, far := net.Pipe()
	select {
	case accept <- far:
		return near, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *port) lookup(_ context.Context, host string) (ips []netip.Addr, err error) {
	p.lan.locked(func() { ips = p.lan.names[host] })
	if ips == nil {
		return nil, errors.New("no such host")
	}
	return ips, nil
}

func (*port) privateIP() (string, error) { return "192.0.2.99", nil }

func (p *port) Addr() net.Addr { return net.TCPAddrFromAddrPort(p.addr) }

func (p *port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.streams:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *port) Close() error {
	p.close()
	return nil
}

// packetPort has the methods of a net.PacketConn that the transport uses.
type packetPort struct {
	net.PacketConn
	port *port
}

func (c packetPort) Close() error { return c.port.Close() }

func (c packetPort) ReadFrom(b []byte) (int, net.Addr, error) {
	select {
	case in := <-c.port.packets:
		return copy(b, in.data), net.UDPAddrFromAddrPort(in.from), nil
	case <-c.port.closed:
		return 0, nil, net.ErrClosed
	}
}

func (c packetPort) WriteTo(b []byte, addr net.Addr) (int, error) {
	l, from, to := c.port.lan, c.port.addr, addr.(*net.UDPAddr).AddrPort()
	l.locked(func() {
		l.wire.Write(b)
		if peer := l.route(from, to); peer != nil && l.rand.Float64() >= l.loss {
			select {
			case peer.packets <- packet{from, bytes.Clone(b)}:
			default:
			}
		}
	})
	return len(b), nil
}
