package gossip

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/weir/weir/internal/testenv"
)

func loopbackNode(t *testing.T, name, fleet, secret string, seeds ...string) *testNode {
	t.Helper()
	return startNode(t, systemNetwork{}, Config{Bind: "127.0.0.1:0", Secret: secret, Seeds: seeds}, Options{Name: name, Fleet: fleet})
}

func TestFleetMeetsTalksAndParts(t *testing.T) {
	longest := strings.Repeat("c", maxNameLength)
	a := loopbackNode(t, "a", "api", secret)
	b := loopbackNode(t, "b", "api", secret+"\n", a.Addr())
	c := loopbackNode(t, longest, "api", secret)
	c.Introduce([]string{a.Addr(), b.Addr()})
	testenv.Eventually(t, "the fleet to meet", whole(a, b, c))

	payload := strings.Repeat("x", 20*packetPayload)
	testenv.Eventually(t, "a message in the largest packets", func() bool {
		c.Send("b", []byte(payload))
		return slices.Contains(b.about(longest), longest+": "+payload)
	})

	_ = c.Close()
	testenv.Eventually(t, "the leave to be seen", func() bool { return slices.Contains(a.about(longest), longest+" left") })
	if stats := b.Stats(); stats.Received == 0 || stats.Malformed != 0 {
		t.Errorf("b has %+v", stats)
	}
}

func TestOutsidersCannotJoin(t *testing.T) {
	for name, outsider := range map[string]struct{ fleet, secret string }{
		"another fleet":  {"billing", secret},
		"another secret": {"api", "incorrect horse battery staple"},
		"no secret":      {"api", ""},
	} {
		t.Run(name, func(t *testing.T) {
			member := loopbackNode(t, "member", "api", secret)
			other := loopbackNode(t, "other", outsider.fleet, outsider.secret, member.Addr())
			member.Introduce([]string{other.Addr()})
			testenv.Eventually(t, "both to refuse", func() bool { return member.Stats().Malformed > 0 && other.Stats().Malformed > 0 })
			member.wantHeard(t, "other")
			other.wantHeard(t, "member")
		})
	}
}

func TestGarbagePacketsAreCounted(t *testing.T) {
	label := fleetLabel("api")
	header := string([]byte{244, byte(len(label))}) + label // how memberlist frames a label
	for _, key := range []string{"", secret} {
		n := loopbackNode(t, "n", "api", key)
		conn, err := net.Dial("udp", n.Addr())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		for i, garbage := range []string{"", "hello", header[:4], header, header + "\x00\xc1", header + "hello", strings.Repeat("x", 2*maxPacket)} {
			if _, err := conn.Write([]byte(garbage)); err != nil {
				t.Fatal(err)
			}
			testenv.Eventually(t, fmt.Sprint("packet ", i, " to be counted"), func() bool { return n.Stats().Malformed == uint64(i+1) })
		}
	}
}

func TestCloseReleasesPortsAndGoroutines(t *testing.T) {
	before := goleak.IgnoreCurrent()
	mute, err := net.Listen("tcp", "127.0.0.1:0") // accepts, and never answers
	if err != nil {
		t.Fatal(err)
	}
	defer mute.Close()

	cfg := Config{Bind: testenv.FreeAddr(t), Seeds: []string{mute.Addr().String()}}
	for i := range 20 {
		m, err := Start(cfg, Options{Name: fmt.Sprint("n", i)})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := Start(cfg, Options{Name: "rival"}); err == nil || !strings.Contains(err.Error(), "address already in use") {
			t.Errorf("a second Start on the port gave %v", err)
		}
		joining, err := mute.Accept()
		if err != nil {
			t.Fatal(err)
		}
		if err := m.Close(); err != nil {
			t.Error(err)
		}
		_ = joining.Close()
	}
	goleak.VerifyNone(t, before)
}
