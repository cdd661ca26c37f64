package testenv

import (
	"bytes"
	"net"
	"sync"
	"testing"
	"time"
)

// Proxy forwards TCP connections to a target, with faults on demand. Its methods
// may be called from any goroutine.
type Proxy struct {
	// Addr is the host:port to dial in place of the target.
	Addr string

	running sync.WaitGroup

	mu     sync.Mutex
	target string
	faults faults
	links  map[*link]struct{}
}

type direction int

const (
	toServer direction = iota
	toClient
)

type faults struct {
	refuse  bool
	swallow [2]bool // by direction
	delay   time.Duration
}

// A link is one proxied connection.
type link struct {
	client, server net.Conn
	damaged        bool // it has lost bytes; guarded by Proxy.mu
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// StartProxy starts a faultless proxy to target, which stops when the test ends.
func StartProxy(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", FreeAddr(t))
	check(t, err)
	p := &Proxy{Addr: listener.Addr().String(), target: target, links: map[*link]struct{}{}}
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		p.Refuse()
		p.running.Wait()
	})
	return p
}

// Swallow discards traffic both ways until Heal. Sockets stay open, and new
// connections are accepted.
func (p *Proxy) Swallow() {
	p.locked(func() { p.faults.swallow = [2]bool{true, true} })
}

// SwallowReplies lets requests take effect but discards their replies, until Heal.
func (p *Proxy) SwallowReplies() {
	p.locked(func() { p.faults.swallow[toClient] = true })
}

// HasSwallowed reports whether an open connection has lost bytes, and so will be closed by Heal.
func (p *Proxy) HasSwallowed() (damaged bool) {
	p.locked(func() {
		for l := range p.links {
			damaged = damaged || l.damaged
		}
	})
	return damaged
}

// Delay holds back what clients send by d, so adding d to a round trip, until Heal.
func (p *Proxy) Delay(d time.Duration) {
	p.locked(func() { p.faults.delay = d })
}

// Cut closes the current connections. New ones are unaffected.
func (p *Proxy) Cut() {
	p.locked(func() {
		for l := range p.links {
			l.close()
		}
	})
}

// Refuse closes the current connections, and every new one until Heal.
func (p *Proxy) Refuse() {
	p.locked(func() { p.faults.refuse = true })
	p.Cut()
}

// Retarget sends new connections to another target. Call Cut to move the rest.
func (p *Proxy) Retarget(target string) {
	p.locked(func() { p.target = target })
}

// Heal ends all faults. It closes the connections that lost bytes, since TCP never
// delivers a stream with a hole in it.
func (p *Proxy) Heal() {
	p.locked(func() {
		p.faults = faults{}
		for l := range p.links {
			if l.damaged {
				l.close()
			}
		}
	})
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

func (p *Proxy) serve(client net.Conn) {
	l := p.connect(client)
	if l == nil {
		_ = client.Close()
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { p.pump(l, toServer, l.client, l.server) })
	pumps.Go(func() { p.pump(l, toClient, l.server, l.client) })
	pumps.Wait()
	p.locked(func() { delete(p.links, l) })
}

// connect dials under the lock, which on loopback is brief, so that no connection
// slips past a Cut or a Retarget.
func (p *Proxy) connect(client net.Conn) *link {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.faults.refuse {
		return nil
	}
	server, err := net.DialTimeout("tcp", p.target, time.Second)
	if err != nil {
		return nil
	}
	l := &link{client: client, server: server}
	p.links[l] = struct{}{}
	return l
}

type chunk struct {
	data []byte
	due  time.Time
}

// pump copies one direction. It reads ahead of its writes, so that delays do not
// add up, and what was sent before a hang-up still arrives, late.
func (p *Proxy) pump(l *link, dir direction, from, to net.Conn) {
	inFlight := make(chan chunk, 256)
	go func() {
		defer close(inFlight)
		buf := make([]byte, 32<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			if due, lost := p.fate(l, dir); !lost {
				inFlight <- chunk{bytes.Clone(buf[:n]), due}
			}
		}
	}()
	for c := range inFlight {
		time.Sleep(time.Until(c.due))
		if _, err := to.Write(c.data); err != nil {
			l.close()
		}
	}
	l.close()
}

// fate says when bytes that were just read are to arrive, if at all.
func (p *Proxy) fate(l *link, dir direction) (due time.Time, lost bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.faults.swallow[dir] {
		l.damaged = true
		return time.Time{}, true
	}
	if dir == toServer {
		due = time.Now().Add(p.faults.delay)
	}
	return due, false
}
