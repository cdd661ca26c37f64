package gossip

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func noise(seed byte, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func fragmentPacket(from string, f fragment) []byte {
	return envelope{kindFragment, from, f.appendTo(nil)}.appendTo(nil)
}

// The payloads are compared at the end, to show that no buffer of theirs is reused.
func TestBurstOfMessagesOfEverySizeArrivesWhole(t *testing.T) {
	sizes := []int{0, 1, 999, 1000, 1001, 1999, 2000, 2001, MaxPayload - 1, MaxPayload}
	for i := range 3 * maxPartialsPerPeer {
		sizes = append(sizes, 500+i, 40_000+i)
	}
	for _, key := range []string{"", secret} {
		onLAN(t, func(t *testing.T, l *lan) {
			got := map[int][]byte{}
			a := startNode(t, l.attach(), Config{Bind: "127.0.0.1:1", Secret: key}, Options{Name: "a"})
			b, err := start(Config{Bind: "127.0.0.1:2", Secret: key, Seeds: []string{a.Addr()}}, Options{
				Name: "b", OnMessage: func(_ string, payload []byte) error { got[len(payload)] = payload; return nil },
			}, l.attach())
			if err != nil {
				t.Fatal(err)
			}
			defer b.Close()
			time.Sleep(time.Second)
			var senders sync.WaitGroup
			for i, size := range sizes {
				senders.Go(func() { a.Send("b", noise(byte(i), size)) })
			}
			senders.Wait()
			synctest.Wait()
			for i, size := range sizes {
				if !bytes.Equal(got[size], noise(byte(i), size)) {
					t.Errorf("the message of %d bytes was lost or changed", size)
				}
			}
			if got, want := b.Stats(), (Stats{Received: uint64(len(sizes))}); got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestLostFragmentLosesOnlyItsMessage(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		n, payload := nodes[0], noise(1, 2500)
		for _, from := range []string{"n1", "stranger"} {
			n.receive(fragmentPacket(from, fragmentOf(99, payload, 0)))
			n.receive(fragmentPacket(from, fragmentOf(99, payload, 2)))
		}
		n.receive(fragmentPacket("n1", fragmentOf(99, noise(2, 9000), 8)))
		n.receive(envelope{kindFragment, "n1", []byte("short")}.appendTo(nil))
		nodes[1].Send("n0", payload)
		time.Sleep(2 * partialLifetime)
		synctest.Wait()

		n.wantHeard(t, "n1", "n1 joined", "n1: "+string(payload))
		if got, want := n.Stats(), (Stats{Received: 1, Malformed: 2, Dropped: 2}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	})
}

func TestFragmentsMayBeReorderedAndRepeated(t *testing.T) {
	var a assembler
	payloads := map[string][]byte{"a": noise(1, 50_500), "b": noise(2, 50_500)}
	order := rand.New(rand.NewPCG(1, 1)).Perm(fragmentCount(50_500))
	for _, i := range slices.Concat(order[1:], order[1:], order[:1]) {
		for from, payload := range payloads {
			var want []byte
			if i == order[0] {
				want = payload
			}
			if got, err := a.add(from, fragmentOf(1, payload, i), time.Time{}); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("fragment %d from %s gave %d bytes and %v, want %d bytes", i, from, len(got), err, len(want))
			}
		}
	}
}

func TestFullAssemblerAbandonsTheOldest(t *testing.T) {
	var a assembler
	payload := noise(1, 2000)
	completes := func(from string, message, index int) bool {
		whole, _ := a.add(from, fragmentOf(uint32(message), payload, index), time.Time{})
		return whole != nil
	}
	completes("quiet", 0, 0)
	for i := range 1000 {
		completes("lossy", i, 0)
	}
	if held, lost := len(a.partials), a.abandoned.Load(); held != 1+maxPartialsPerPeer || lost != 1000-maxPartialsPerPeer {
		t.Errorf("%d messages are held and %d abandoned", held, lost)
	}
	if !completes("quiet", 0, 1) || !completes("lossy", 1000-maxPartialsPerPeer, 1) {
		t.Error("a message other than the lossy peer's oldest was abandoned")
	}
	for i := range 1000 {
		completes(fmt.Sprint("peer", i), 0, 0)
	}
	if held := len(a.partials); held != maxPartials || !completes(fmt.Sprint("peer", 1000-maxPartials), 0, 1) {
		t.Errorf("%d messages are held, want the newest %d", held, maxPartials)
	}
}

func TestQueueIsBoundedInBytes(t *testing.T) {
	r, payload := newRoster(), make([]byte, MaxPayload)
	r.add("a", netip.AddrPort{})
	for range 2 {
		queued := 0
		for r.offer("a", payload) {
			queued += len(payload)
		}
		if queued != maxQueuedBytes {
			t.Errorf("%d bytes were queued, want %d", queued, maxQueuedBytes)
		}
		for more := true; more; {
			_, more = r.pop()
		}
	}
}

func TestPacketsPastTheHandOffQueueAreCounted(t *testing.T) {
	onLAN(t, func(t *testing.T, l *lan) {
		nodes := l.fleet(t, 2)
		const excess = 10
		time.Sleep(gossipInterval / 3) // to a moment with no other traffic
		synctest.Wait()
		nodes[0].started = make(chan struct{}) // stalls receive
		for range 1 + maxQueuedPackets + excess {
			nodes[1].Send("n0", nil)
			synctest.Wait()
		}
		if got, want := nodes[0].Stats(), (Stats{Dropped: excess}); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
		close(nodes[0].started)
	})
}

func TestSocketHoldsTheLargestMessageUnread(t *testing.T) {
	text, _ := os.ReadFile("/proc/sys/net/core/rmem_max")
	if limit, _ := strconv.Atoi(strings.TrimSpace(string(text))); limit < 1<<20 {
		t.Skip("needs Linux with a net.core.rmem_max of 1 MiB or more")
	}
	listener, socket, err := systemNetwork{}.listen(netip.MustParseAddrPort("127.0.0.1:0"))
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	defer socket.Close()
	conn, err := net.Dial("udp", socket.LocalAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	buf := make([]byte, maxEnvelope)
	for range maxFragments {
		if _, err := conn.Write(buf); err != nil {
			t.Fatal(err)
		}
	}
	_ = socket.SetReadDeadline(time.Now().Add(10 * time.Second))
	for i := range maxFragments {
		if _, _, err := socket.ReadFrom(buf); err != nil {
			t.Fatalf("after %d packets: %v", i, err)
		}
	}
}

func TestMalformedFragmentsAreRefused(t *testing.T) {
	full := make([]byte, packetPayload)
	for want, f := range map[string]fragment{
		"message of 0 bytes":      {size: 0},
		"message of 1000 bytes":   {size: packetPayload, data: full},
		"message of 262145 bytes": {size: MaxPayload + 1, data: full},
		"message of 4294967295":   {size: -1, data: full},
		"3 of a message that has": {size: 2000, index: 2},
		"999 bytes: want 1000":    {size: 2000, data: full[1:]},
		"1000 bytes: want 500":    {size: 1500, index: 1, data: full},
	} {
		if _, err := decodeFragment(f.appendTo(nil)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// FuzzReassembly gives two fragments to one assembler.
func FuzzReassembly(f *testing.F) {
	small, large := noise(1, packetPayload+1), noise(2, MaxPayload)
	f.Add(fragmentOf(1, small, 1).appendTo(nil), fragmentOf(1, small, 0).appendTo(nil))
	f.Add(fragmentOf(1, small, 1).appendTo(nil), fragmentOf(1, large, maxFragments-1).appendTo(nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var a assembler
		var data [maxFragments][]byte
		for _, input := range [][]byte{first, second} {
			part, err := decodeFragment(input)
			if err != nil {
				continue
			}
			if part.size > MaxPayload || !bytes.Equal(part.appendTo(nil), input) {
				t.Fatalf("%q decoded to %+v", input, part)
			}
			data[part.index] = part.data
			if whole, _ := a.add("a", part, time.Time{}); whole != nil && !bytes.Equal(whole, slices.Concat(data[:]...)) {
				t.Errorf("%q and %q made %q", first, second, whole)
			}
		}
	})
}

// BenchmarkMessage sends encrypted messages over loopback, one at a time. It counts
// the work of both ends.
func BenchmarkMessage(b *testing.B) {
	arrived, joined := make(chan struct{}, 1), make(chan struct{}, 2)
	node := func(name string, seeds ...string) *Mesh {
		m, err := Start(Config{Bind: "127.0.0.1:0", Secret: secret, Seeds: seeds}, Options{
			Name: name, OnEvent: func(Event) { signal(joined) }, OnMessage: func(string, []byte) error { signal(arrived); return nil },
		})
		if err != nil {
			b.Fatal(err)
		}
		b.Cleanup(func() { _ = m.Close() })
		return m
	}
	sender := node("sender", node("receiver").Addr())
	<-joined
	<-joined
	for _, size := range []int{500, 10_000, MaxPayload} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			payload := make([]byte, size)
			lost := time.NewTimer(time.Minute)
			b.ReportAllocs()
			for b.Loop() {
				sender.Send("receiver", payload)
				select {
				case <-arrived:
				case <-lost.C:
					b.Fatal("a message was lost")
				}
			}
		})
	}
}
