package gossip

import (
	"crypto/sha256"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"
)

const gossipInterval = 100 * time.Millisecond

func (m *Mesh) memberlistConfig(s *settings, t *transport) *memberlist.Config {
	c := memberlist.DefaultLANConfig()
	c.Name = m.opts.Name
	c.Label = fleetLabel(m.opts.Fleet)
	c.SecretKey = s.key
	c.Transport = t
	c.Logger = log.New(m.log, "", 0)
	c.Events, c.Delegate, c.Alive = delegate{m}, delegate{m}, admission{s}
	c.EnableCompression = false // it would work on each packet alone, and they are mostly hashes
	c.HandoffQueueDepth = maxQueuedPackets
	c.GossipInterval = gossipInterval
	c.TCPTimeout = 2 * time.Second

	// A probe cannot be interrupted. These end one within a second, even after Close.
	c.ProbeInterval = 500 * time.Millisecond
	c.ProbeTimeout = 250 * time.Millisecond
	c.AwarenessMaxMultiplier = 2

	// A suspect has at least 3 s to speak up, and up to 9 s if no one else misses it.
	// Past ten nodes, both grow with the logarithm of their number.
	c.SuspicionMult = 6
	c.SuspicionMaxTimeoutMult = 3
	return c
}

// fleetLabel heads every packet in the clear, so it is short and does not quote the name.
func fleetLabel(fleet string) string {
	sum := sha256.Sum256([]byte(fleet))
	return fmt.Sprintf("weir%x", sum[:8])
}

func addrOf(n *memberlist.Node) netip.AddrPort {
	ip, _ := netip.AddrFromSlice(n.Addr)
	return netip.AddrPortFrom(ip.Unmap(), n.Port)
}

// admission keeps out peers that this node may not contact.
type admission struct{ *settings }

func (a admission) NotifyAlive(n *memberlist.Node) error { return a.permit(addrOf(n).Addr()) }

// delegate takes memberlist's calls. Those about members come under its lock, so
// they must not call back into it.
type delegate struct{ mesh *Mesh }

func (d delegate) NotifyJoin(n *memberlist.Node) {
	if n.Name != d.mesh.opts.Name {
		d.mesh.roster.add(n.Name, addrOf(n))
		d.mesh.discovery.forget(addrOf(n))
	}
}

// NotifyLeave is not told whether the peer left or died. One that left has said
// goodbye first, and so is off the roster.
func (d delegate) NotifyLeave(n *memberlist.Node) {
	if d.mesh.roster.doubt(n.Name) {
		d.mesh.discovery.remember(addrOf(n), deathMemory)
	}
}

func (d delegate) NotifyMsg(b []byte) { d.mesh.receive(b) }

func (delegate) NotifyUpdate(*memberlist.Node)   {}
func (delegate) NodeMeta(int) []byte             { return nil }
func (delegate) GetBroadcasts(_, _ int) [][]byte { return nil }
func (delegate) LocalState(bool) []byte          { return nil }
func (delegate) MergeRemoteState([]byte, bool)   {}
