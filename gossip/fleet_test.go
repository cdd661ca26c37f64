package gossip

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const secret = "correct horse battery staple"

// A testNode is a mesh that records its callbacks as "b joined" or "b: payload".
// It refuses the payload "bad".
type testNode struct {
	*Mesh
	name string

	mu    sync.Mutex
	heard []string
	stall chan struct{} // if set, callbacks wait for it to close
}

func (n *testNode) record(line string) {
	n.mu.Lock()
	n.heard = append(n.heard, line)
	stall := n.stall
	n.mu.Unlock()
	if stall != nil {
		<-stall
	}
}

// about returns what the node has heard of and from a peer.
func (n *testNode) about(peer string) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(n.heard), func(line string) bool {
		return !strings.HasPrefix(line, peer+" ") && !strings.HasPrefix(line, peer+":")
	})
}

func (n *testNode) wantHeard(t *testing.T, peer string, want ...string) {
	t.Helper()
	if got := n.about(peer); !slices.Equal(got, want) {
		t.Errorf("%s heard %q, want %q", n.name, got, want)
	}
}

func startNode(t *testing.T, nw network, cfg Config, opts Options) *testNode {
	t.Helper()
	n := &testNode{name: opts.Name}
	opts.OnEvent = func(e Event) { n.record(fmt.Sprint(e.Peer, " ", e.Kind)) }
	opts.OnMessage = func(from string, payload []byte) error {
		if string(payload) == "bad" {
			return errors.New("bad payload")
		}
		n.record(from + ": " + string(payload))
		return nil
	}
	var err error
	if n.Mesh, err = start(cfg, opts, nw); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// onLAN runs a test in virtual time. It fails if any goroutine is left a second
// after the last node has closed.
func onLAN(t *testing.T, test func(*testing.T, *lan)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Second) })
		test(t, newLAN())
	})
}

func lanAddr(i int) string { return fmt.Sprintf("192.0.2.%d:7946", i+1) }

func (l *lan) node(t *testing.T, i int, seeds ...string) *testNode {
	t.Helper()
	return startNode(t, l.attach(), Config{Bind: lanAddr(i), Secret: secret, Seeds: seeds}, Options{Name: fmt.Sprint("n", i)})
}

// fleet returns nodes that have met, and whose introductions have lapsed.
func (l *lan) fleet(t *testing.T, size int) []*testNode {
	t.Helper()
	var nodes []*testNode
	var addrs []string
	for i := range size {
		nodes, addrs = append(nodes, l.node(t, i)), append(addrs, lanAddr(i))
	}
	for _, n := range nodes {
		n.Introduce(addrs)
	}
	within(t, 2*time.Second, "the fleet to meet", whole(nodes...))
	time.Sleep(mentionMemory + time.Second)
	return nodes
}

// whole is the condition that the nodes know exactly each other.
func whole(nodes ...*testNode) func() bool {
	return func() bool {
		for _, n := range nodes {
			var want []string
			for _, other := range nodes {
				if other != n {
					want = append(want, other.name)
				}
			}
			slices.Sort(want)
			if !slices.Equal(n.Peers(), want) {
				return false
			}
		}
		return true
	}
}

// within waits in virtual time.
func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	start := time.Now()
	for synctest.Wait(); !done(); synctest.Wait() {
		if time.Since(start) > limit {
			t.Fatalf("waited more than %v for %s", limit, what)
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("waited %v for %s", time.Since(start), what)
}

func TestLeavingIsToldApartFromDying(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 8)
		_ = nodes[7].Close()
		within(t, 0, "the leave to be seen", whole(nodes[:7]...))
		l.move(1, nodes[6])
		within(t, 20*time.Second, "the death to be seen", whole(nodes[:6]...))
		time.Sleep(time.Minute)
		for _, n := range nodes[:6] {
			n.wantHeard(t, "n7", "n7 joined", "n7 left")
			n.wantHeard(t, "n6", "n6 joined", "n6 died")
		}
	})
}

func TestGoodbyeSurvivesPacketLoss(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 16)
		l.locked(func() { l.loss = 0.15 })
		_ = nodes[15].Close()
		synctest.Wait()
		for _, n := range nodes[:15] {
			n.wantHeard(t, "n15", "n15 joined", "n15 left")
		}
	})
}

func TestHealedPartitionMergesUnaided(t *testing.T) {
	for _, cut := range []time.Duration{0, 20 * time.Second, 10 * time.Minute} {
		t.Run(fmt.Sprint("after ", cut), func(t *testing.T) {
			onLAN(t, func(t *testing.T, l *lan) {
				nodes := l.fleet(t, 5)
				l.move(1, nodes[3:]...)
				within(t, 30*time.Second, "the split", func() bool { return whole(nodes[:3]...)() && whole(nodes[3:]...)() })
				time.Sleep(cut)
				l.move(0, nodes...)
				within(t, 15*time.Second, "the merge", whole(nodes...))
				time.Sleep(time.Minute)
				within(t, 0, "the merge to hold", whole(nodes...))
				nodes[0].wantHeard(t, "n4", "n4 joined", "n4 died", "n4 joined")
				nodes[0].wantHeard(t, "n1", "n1 joined")
			})
		})
	}
}

func TestShortSilenceIsNoDeath(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 3)
		l.move(1, nodes[2])
		time.Sleep(1500 * time.Millisecond)
		l.move(0, nodes[2])
		time.Sleep(time.Minute)
		nodes[0].wantHeard(t, "n2", "n2 joined")
	})
}

func TestDeathThatIsPromptlyDeniedIsNoEvent(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		members, peer := delegate{nodes[0].Mesh}, nodes[1].list.LocalNode()
		for range 2 { // the first report's deadline falls within the second's grace
			members.NotifyLeave(peer)
			time.Sleep(deathGrace * 3 / 4)
			members.NotifyJoin(peer)
		}
		time.Sleep(time.Minute)
		nodes[0].wantHeard(t, "n1", "n1 joined")
	})
}

func TestSuccessorAtTheSameAddressIsFound(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 3)
		l.move(1, nodes[2])
		_ = nodes[2].Close()
		successor := startNode(t, l.attach(), Config{Bind: lanAddr(2), Secret: secret}, Options{Name: "successor"})
		l.move(0, successor)
		within(t, 20*time.Second, "the successor to join", whole(nodes[0], nodes[1], successor))
	})
}

func TestDeadAddressIsRetriedSparinglyThenForgotten(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		l.move(1, nodes[1])
		_ = nodes[1].Close()
		time.Sleep(deathMemory + time.Minute)
		dials := l.dialsTo(lanAddr(1))
		if dials < 500 || dials > 1000 {
			t.Errorf("%d dials in an hour, want one every 4 to 6 s", dials)
		}
		time.Sleep(time.Minute)
		if more := l.dialsTo(lanAddr(1)) - dials; more != 0 {
			t.Errorf("%d dials after the hour", more)
		}
	})
}

func TestIntroducingMembersCausesNoJoins(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		before := l.dialsTo(lanAddr(0)) + l.dialsTo(lanAddr(1))
		for range 20 {
			nodes[0].Introduce([]string{lanAddr(0), lanAddr(1), "", "not an address"})
			time.Sleep(time.Second)
		}
		// Each node exchanges its state with a peer every 30 s in any case.
		if dials := l.dialsTo(lanAddr(0)) + l.dialsTo(lanAddr(1)) - before; dials > 2 {
			t.Errorf("%d dials, want at most 2", dials)
		}
	})
}

func TestDeadAddressesDoNotHoldUpANewOne(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		a, b := l.node(t, 0), l.node(t, 1)
		for i := range 100 {
			a.Introduce([]string{lanAddr(2 + i)})
		}
		time.Sleep(35 * time.Second)
		a.Introduce([]string{b.Addr()})
		within(t, 3*time.Second, "the join", whole(a, b))
	})
}

func TestSeedNameIsResolvedForEver(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		a := l.node(t, 0, "weir.test")
		time.Sleep(10 * time.Minute)
		b := l.node(t, 1)
		c := startNode(t, l.attach(), Config{Bind: "[2001:db8::1]:7946", Secret: secret}, Options{Name: "c"})
		l.publish("weir.test", "192.0.2.1", "192.0.2.2", "192.0.2.200", "2001:db8::1")
		within(t, 40*time.Second, "every record to join", whole(a, b, c))

		l.publish("weir.test")
		time.Sleep(10 * time.Minute)
		late := l.node(t, 199)
		within(t, 40*time.Second, "the last answer to stand", whole(a, b, c, late))
	})
}

func TestWithoutASecretOnlyLoopbackIsContacted(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		var log bytes.Buffer
		l.publish("weir.test", "192.0.2.1")
		a := startNode(t, l.attach(), Config{Bind: "127.0.0.1:1", Seeds: []string{"weir.test:7946"}},
			Options{Name: "a", Logger: slog.New(slog.NewTextHandler(&log, nil))})
		b := startNode(t, l.attach(), Config{Bind: "127.0.0.1:2"}, Options{Name: "b"})
		a.Introduce([]string{lanAddr(1)})
		time.Sleep(30 * time.Second)
		a.Introduce([]string{b.Addr()})
		within(t, time.Second, "the join on loopback", whole(a, b))
		if a.post(netip.MustParseAddrPort(lanAddr(2)), kindPayload, nil) {
			t.Error("a packet was sent beyond loopback")
		}
		_ = a.Close()

		if dials := l.dialsTo(lanAddr(0)) + l.dialsTo(lanAddr(1)); dials != 0 {
			t.Errorf("%d dials beyond loopback", dials)
		}
		if n := strings.Count(log.String(), errNeedsSecret.Error()); n != 1 {
			t.Errorf("want one warning that names the cause, got:\n%s", &log)
		}
	})
}

func TestSecretHidesPayloads(t *testing.T) {
	for _, key := range []string{"", secret} {
		onLAN(t, func(t *testing.T, l *lan) {
			a := startNode(t, l.attach(), Config{Bind: "127.0.0.1:1", Secret: key}, Options{Name: "a"})
			b := startNode(t, l.attach(), Config{Bind: "127.0.0.1:2", Secret: key, Seeds: []string{a.Addr()}}, Options{Name: "b"})
			within(t, time.Second, "the join", whole(a, b))
			a.Send("b", []byte("confidential"))
			synctest.Wait()
			b.wantHeard(t, "a", "a joined", "a: confidential")
			l.locked(func() {
				if visible := bytes.Contains(l.wire.Bytes(), []byte("confidential")); visible != (key == "") {
					t.Errorf("with secret %q, payload visible = %v", key, visible)
				}
			})
		})
	}
}

func TestSlowCallbackLosesMessagesButNoEvents(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		slow, sender, stall := nodes[0], nodes[1], make(chan struct{})
		slow.mu.Lock()
		slow.stall = stall
		slow.mu.Unlock()

		const delivered, excess = 1 + maxQueuedMessages, 10
		want := []string{"n1 joined"}
		for i := range delivered + excess {
			sender.Send("n0", fmt.Append(nil, i))
			synctest.Wait()
			want = append(want, fmt.Sprint("n1: ", i))
		}
		time.Sleep(time.Minute)
		_ = sender.Close()
		close(stall)
		synctest.Wait()

		sender.wantHeard(t, "n0", "n0 joined")
		slow.wantHeard(t, "n1", append(want[:1+delivered], "n1 left")...)
		if got, want := slow.Stats(), (Stats{Received: delivered, Dropped: excess}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestUnusableMessagesAreCounted(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		a, b := nodes[0], nodes[1]
		a.Send("nobody", nil)
		a.Send("n1", make([]byte, MaxPayload+1))
		a.Send("n1", []byte("bad"))
		b.receive([]byte{envelopeVersion + 1, byte(kindPayload), 2, 'n', '0'})
		b.receive(envelope{kind: kindPayload, from: "stranger"}.appendTo(nil))
		b.receive(envelope{kind: kindFarewell, from: "n0"}.appendTo(nil))
		synctest.Wait()

		b.wantHeard(t, "n0", "n0 joined")
		if got, want := a.Stats(), (Stats{Sent: 1, Dropped: 2}); got != want {
			t.Errorf("the sender has %+v, want %+v", got, want)
		}
		if got, want := b.Stats(), (Stats{Malformed: 2, Dropped: 1}); got != want {
			t.Errorf("the receiver has %+v, want %+v", got, want)
		}
	})
}

func TestCloseIsPromptWhenNobodyAnswers(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 3)
		n := nodes[0]
		l.move(1, n)
		n.Introduce([]string{lanAddr(9)})
		time.Sleep(1500 * time.Millisecond)

		start := time.Now()
		if err := errors.Join(n.Close(), n.Close()); err != nil {
			t.Error(err)
		}
		if took := time.Since(start); took > 350*time.Millisecond {
			t.Errorf("Close took %v", took)
		}
		n.Introduce([]string{lanAddr(1)})
		n.Send("n1", nil)
		time.Sleep(time.Minute)
		n.wantHeard(t, "n1", "n1 joined")
		if got, want := n.Stats(), (Stats{Dropped: 1}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestIdleConnectionsAreBounded(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		n, open := l.node(t, 0), 0
		for range maxOpenStreams + 10 {
			conn, err := l.attach().dial(t.Context(), n.addr)
			if err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if conn.SetDeadline(time.Time{}) == nil { // a pipe refuses once its far end is closed
				open++
			}
		}
		if open != maxOpenStreams {
			t.Errorf("%d connections are open, want %d", open, maxOpenStreams)
		}
		within(t, 10*time.Second, "a join once they time out", whole(n, l.node(t, 1, n.Addr())))
	})
}
