package gossip

import (
	"context"
	"net"
	"net/netip"

	"github.com/hashicorp/go-sockaddr"
)

// A network is all that gossip asks of the operating system. Tests replace it to
// stage partitions in virtual time.
type network interface {
	// listen binds one port for both TCP and UDP.
	listen(addr netip.AddrPort) (net.Listener, net.PacketConn, error)
	dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error)
	lookup(ctx context.Context, host string) ([]netip.Addr, error)
	privateIP() (string, error)
}

// socketBuffer is the receive buffer to ask for. Linux's default holds about 90 full
// packets, a third of the largest message.
const socketBuffer = 4 << 20

type systemNetwork struct{}

func (systemNetwork) listen(addr netip.AddrPort) (net.Listener, net.PacketConn, error) {
	for attempt := 1; ; attempt++ {
		streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
		if err != nil {
			return nil, nil, err
		}
		packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(streams.Addr().(*net.TCPAddr).AddrPort()))
		if err == nil {
			// Linux grants up to net.core.rmem_max. Other systems refuse too large a size.
			for size := socketBuffer; size > 0 && packets.SetReadBuffer(size) != nil; {
				size /= 2
			}
			return streams, packets, nil
		}
		_ = streams.Close()
		// The kernel's choice of a TCP port may be taken for UDP.
		if addr.Port() != 0 || attempt == 10 {
			return nil, nil, err
		}
	}
}

func (systemNetwork) dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr.String())
}

func (systemNetwork) lookup(ctx context.Context, host string) ([]netip.Addr, error) {
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

func (systemNetwork) privateIP() (string, error) { return sockaddr.GetPrivateIP() }
