package gossip

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	minSecretLength = 16
	lookupTimeout   = 5 * time.Second
)

// Config says where a node gossips and how it finds its peers.
type Config struct {
	// Bind is the host:port to listen on, for both TCP and UDP. An empty host means
	// every interface, and port 0 any free port.
	Bind string

	// Advertise is the host or host:port at which peers reach this node. It defaults
	// to the bound address or, with every interface bound, the machine's private one.
	Advertise string

	// Secret is a passphrase of at least 16 bytes, the same on every node, from which
	// the encryption key is derived. Make it random: the derivation is a plain hash.
	// White space around it is ignored. It is required beyond loopback.
	Secret string

	// Seeds are peers to join, as host:port, or as host if they use Bind's port. A
	// host may be a DNS name, such as a headless service, which stands for all its A
	// and AAAA records. Seeds are resolved and retried for as long as the node runs.
	// Nodes that share a Redis also find each other without them.
	Seeds []string
}

// settings is a Config that has been checked and resolved.
type settings struct {
	bind      netip.AddrPort
	advertise netip.AddrPort // port 0 stands for the port that gets bound
	key       []byte         // nil confines the node to loopback
	seeds     []endpoint
}

func (c Config) resolve(nw network) (s settings, err error) {
	if s.key, err = deriveKey(c.Secret); err != nil {
		return s, err
	}
	if s.bind, err = s.resolveBind(nw, c.Bind); err != nil {
		return s, fmt.Errorf("bind address %q: %w", c.Bind, err)
	}
	if s.advertise, err = s.resolveAdvertise(nw, c.Advertise); err != nil {
		return s, fmt.Errorf("advertise address %q: %w", c.Advertise, err)
	}
	for _, text := range c.Seeds {
		if strings.TrimSpace(text) == "" {
			continue // as from splitting an empty list
		}
		seed, err := s.parseSeed(text)
		if err != nil {
			return s, fmt.Errorf("seed %q: %w", text, err)
		}
		s.seeds = append(s.seeds, seed)
	}
	return s, nil
}

func deriveKey(secret string) ([]byte, error) {
	if secret == "" {
		return nil, nil
	}
	secret = strings.TrimSpace(secret)
	if len(secret) < minSecretLength {
		return nil, fmt.Errorf("the secret has %d bytes: want at least %d", len(secret), minSecretLength)
	}
	key := sha256.Sum256([]byte("weir gossip key\x00" + secret))
	return key[:], nil
}

var errNeedsSecret = errors.New("gossip beyond loopback needs a secret")

// permit is the one rule on where a node may listen and send.
func (s *settings) permit(ip netip.Addr) error {
	if s.key == nil && !ip.IsLoopback() {
		return errNeedsSecret
	}
	return nil
}

func (s *settings) resolveBind(nw network, text string) (netip.AddrPort, error) {
	e, err := parseEndpoint(text)
	if err != nil {
		return netip.AddrPort{}, err
	}
	if !e.hasPort {
		return netip.AddrPort{}, errors.New("want host:port, such as 127.0.0.1:7946")
	}
	if e.host == "" {
		e.host = "0.0.0.0"
	}
	return s.resolveOwn(nw, e)
}

func (s *settings) resolveAdvertise(nw network, text string) (netip.AddrPort, error) {
	e, err := parseEndpoint(text)
	if err != nil {
		return netip.AddrPort{}, err
	}
	switch {
	case e.host != "":
	case !s.bind.Addr().IsUnspecified():
		e.host = s.bind.Addr().String()
	default:
		if e.host, err = nw.privateIP(); err != nil || e.host == "" {
			return netip.AddrPort{}, errors.Join(errors.New("this machine has no private address to default to: set one"), err)
		}
	}
	addr, err := s.resolveOwn(nw, e)
	if err == nil && addr.Addr().IsUnspecified() {
		err = errors.New("want an address that peers can reach")
	}
	return addr, err
}

// resolveOwn picks one address of this node's own, IPv4 if there is a choice.
func (s *settings) resolveOwn(nw network, e endpoint) (netip.AddrPort, error) {
	addrs, err := e.resolve(context.Background(), nw)
	if err != nil {
		return netip.AddrPort{}, err
	}
	addr := slices.MinFunc(addrs, netip.AddrPort.Compare)
	return addr, s.permit(addr.Addr())
}

func (s *settings) parseSeed(text string) (endpoint, error) {
	e, err := parseEndpoint(text)
	if err != nil {
		return e, err
	}
	if !e.hasPort {
		e.port = s.bind.Port()
	}
	if e.host == "" || e.port == 0 {
		return e, errors.New("want host:port, or a host alone if the bind address has a fixed port")
	}
	if ip, err := netip.ParseAddr(e.host); err == nil {
		return e, s.permit(ip)
	}
	return e, nil
}

// An endpoint is an address as typed: a name or an IP, and perhaps a port.
type endpoint struct {
	host    string
	port    uint16
	hasPort bool
}

func parseEndpoint(text string) (endpoint, error) {
	text = strings.TrimSpace(text)
	if strings.ContainsAny(text, "/,; \t\n") {
		return endpoint{}, errors.New("want one host or host:port, not a URL or a list")
	}
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		return endpoint{host: ip.String()}, nil
	}
	if !strings.Contains(text, ":") {
		return endpoint{host: text}, nil
	}
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		return endpoint{}, err
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil {
		return endpoint{}, fmt.Errorf("port %q is not a number from 0 to 65535", digits)
	}
	return endpoint{host: host, port: uint16(port), hasPort: true}, nil
}

// resolve returns at least one address, or an error.
func (e endpoint) resolve(ctx context.Context, nw network) ([]netip.AddrPort, error) {
	if ip, err := netip.ParseAddr(e.host); err == nil {
		return []netip.AddrPort{netip.AddrPortFrom(ip.Unmap(), e.port)}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := nw.lookup(ctx, e.host)
	if err != nil {
		return nil, err
	}
	if len(ips) == 0 {
		return nil, fmt.Errorf("%s has no address", e.host)
	}
	addrs := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addrs[i] = netip.AddrPortFrom(ip.Unmap(), e.port)
	}
	return addrs, nil
}
