package gossip

import (
	"fmt"
	"maps"
	"net/netip"
	"sync"
	"time"
)

// Kind is what happened to a peer.
type Kind int

const (
	// Joined is a new peer, or one that was taken for dead and is back.
	Joined Kind = 1 + iota
	// Left is a peer that said goodbye. It is gone for good.
	Left
	// Died is a peer that fell silent. It may be alive beyond a partition.
	Died
)

// String returns "joined", "left" or "died".
func (k Kind) String() string {
	switch k {
	case Joined:
		return "joined"
	case Left:
		return "left"
	case Died:
		return "died"
	}
	return fmt.Sprintf("Kind(%d)", int(k))
}

// An Event is a change in membership.
type Event struct {
	Peer string
	Kind Kind
}

const (
	maxQueuedMessages = 1024
	maxQueuedBytes    = 32 << 20

	// deathGrace is the time a peer has to deny a report of its death. When a
	// partition heals, each side's reports about the other are still going round.
	deathGrace = time.Second
)

// A notice is an event or, if it has no Kind, a message from Peer.
type notice struct {
	Event
	payload []byte
}

// roster holds the live peers and the notices that await delivery. One lock covers
// both, so that a peer's messages are queued only between its arrival and departure.
type roster struct {
	pending chan struct{} // signals a new notice

	mu       sync.Mutex
	peers    map[string]netip.AddrPort
	doubted  map[string]time.Time // peers reported dead, and when that will be believed
	queue    []notice
	messages int // in queue
	bytes    int // of those messages
}

func newRoster() *roster {
	return &roster{pending: make(chan struct{}, 1), peers: map[string]netip.AddrPort{}, doubted: map[string]time.Time{}}
}

func (r *roster) add(peer string, addr netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.peers[peer]; !known {
		r.push(notice{Event: Event{peer, Joined}})
	}
	r.peers[peer] = addr
	delete(r.doubted, peer)
}

// doubt declares a member dead after deathGrace, unless it is added again by then.
// It reports whether the peer is a member.
func (r *roster) doubt(peer string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.peers[peer]; !known {
		return false
	}
	deadline := time.Now().Add(deathGrace)
	r.doubted[peer] = deadline
	time.AfterFunc(deathGrace, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.doubted[peer].Equal(deadline) {
			r.drop(peer, Died)
		}
	})
	return true
}

// leave returns the peer's address, if it was a member.
func (r *roster) leave(peer string) (netip.AddrPort, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	addr, known := r.peers[peer]
	if known {
		r.drop(peer, Left)
	}
	return addr, known
}

func (r *roster) drop(peer string, why Kind) {
	delete(r.peers, peer)
	delete(r.doubted, peer)
	r.push(notice{Event: Event{peer, why}})
}

// offer queues a message, unless it is from no member or the queue is full. It keeps
// the payload.
func (r *roster) offer(from string, payload []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.peers[from]; !known || r.messages == maxQueuedMessages || r.bytes+len(payload) > maxQueuedBytes {
		return false
	}
	r.messages++
	r.bytes += len(payload)
	r.push(notice{Event{Peer: from}, payload})
	return true
}

func (r *roster) push(n notice) {
	r.queue = append(r.queue, n)
	signal(r.pending)
}

func (r *roster) pop() (notice, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) == 0 {
		return notice{}, false
	}
	n := r.queue[0]
	r.queue[0] = notice{}
	r.queue = r.queue[1:]
	if n.Kind == 0 {
		r.messages--
		r.bytes -= len(n.payload)
	}
	return n, true
}

func (r *roster) addrOf(peer string) (netip.AddrPort, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	addr, known := r.peers[peer]
	return addr, known
}

func (r *roster) snapshot() map[string]netip.AddrPort {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.peers)
}

// certainAddrs returns the addresses of the members that are not in doubt.
func (r *roster) certainAddrs() map[netip.AddrPort]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	addrs := make(map[netip.AddrPort]bool, len(r.peers))
	for peer, addr := range r.peers {
		if _, doubted := r.doubted[peer]; !doubted {
			addrs[addr] = true
		}
	}
	return addrs
}

// signal wakes the reader of a channel of capacity one, without waiting.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
