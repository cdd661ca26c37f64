package gossip

import (
	"slices"
	"strings"
	"testing"
)

func TestBadConfigurationIsRefusedByName(t *testing.T) {
	const local = "127.0.0.1:7946"
	for _, c := range []struct {
		cfg  Config
		want string
	}{
		{Config{}, `bind address "": want host:port`},
		{Config{Bind: "7946"}, `bind address "7946": want host:port`},
		{Config{Bind: "127.0.0.1:70000"}, `port "70000" is not a number`},
		{Config{Bind: "udp://127.0.0.1:7946"}, "not a URL"},
		{Config{Bind: "missing.test:7946"}, "no such host"},
		{Config{Bind: ":7946"}, "needs a secret"},
		{Config{Bind: "0.0.0.0:7946"}, "needs a secret"},
		{Config{Bind: "[::]:7946"}, "needs a secret"},
		{Config{Bind: "192.0.2.1:7946"}, "needs a secret"},
		{Config{Bind: "far.test:7946"}, "needs a secret"},
		{Config{Bind: local, Advertise: "192.0.2.1"}, `advertise address "192.0.2.1": gossip beyond loopback needs a secret`},
		{Config{Bind: local, Advertise: "0.0.0.0", Secret: secret}, "that peers can reach"},
		{Config{Bind: local, Secret: "hunter2"}, "has 7 bytes: want at least 16"},
		{Config{Bind: local, Secret: strings.Repeat(" ", 20)}, "has 0 bytes"},
		{Config{Bind: local, Seeds: []string{"192.0.2.1:7946"}}, `seed "192.0.2.1:7946": gossip beyond loopback needs a secret`},
		{Config{Bind: local, Seeds: []string{"a:1,b:1"}}, "not a URL or a list"},
		{Config{Bind: local, Seeds: []string{":7946"}}, "want host:port"},
		{Config{Bind: "127.0.0.1:0", Seeds: []string{"weir.test"}}, "fixed port"},
	} {
		l := newLAN()
		l.publish("far.test", "192.0.2.1")
		_, err := start(c.cfg, Options{Name: "n"}, l.attach())
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %q", c.cfg, err, c.want)
		}
	}
	for _, name := range []string{"", strings.Repeat("n", maxNameLength+1)} {
		if _, err := start(Config{Bind: local}, Options{Name: name}, newLAN().attach()); err == nil {
			t.Errorf("a name of %d bytes was accepted", len(name))
		}
	}
}

func TestAdvertisedAddress(t *testing.T) {
	for _, c := range []struct{ bind, advertise, want string }{
		{" 127.0.0.1:7946 ", "", "127.0.0.1:7946"},
		{"localhost:7946", "", "127.0.0.1:7946"},
		{"[::1]:7946", "", "[::1]:7946"},
		{":7946", "", "192.0.2.99:7946"},
		{"[::]:7946", ":80", "192.0.2.99:80"},
		{":7946", "192.0.2.5", "192.0.2.5:7946"},
		{":7946", "192.0.2.5:80", "192.0.2.5:80"},
		{":7946", "2001:db8::1", "[2001:db8::1]:7946"},
		{":7946", "[2001:db8::1]", "[2001:db8::1]:7946"},
	} {
		onLAN(t, func(t *testing.T, l *lan) {
			l.publish("localhost", "::1", "::ffff:127.0.0.1")
			n := startNode(t, l.attach(), Config{Bind: c.bind, Advertise: c.advertise, Secret: secret}, Options{Name: "n"})
			if n.Addr() != c.want {
				t.Errorf("%+v: got %s", c, n.Addr())
			}
		})
	}
}

func TestSeedsDefaultToTheBoundPort(t *testing.T) {
	cfg := Config{Bind: "127.0.0.1:7946", Seeds: []string{"", " weir.test ", "weir.test:80", "::1"}}
	s, err := cfg.resolve(newLAN().attach())
	want := []endpoint{{"weir.test", 7946, false}, {"weir.test", 80, true}, {"::1", 7946, false}}
	if err != nil || !slices.Equal(s.seeds, want) {
		t.Errorf("got %v, %v; want %v", s.seeds, err, want)
	}
}
