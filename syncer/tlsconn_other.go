//go:build !linux

package syncer

import "net"

// closedByPeer needs Linux's POLLRDHUP. Elsewhere, a closed connection fails one batch.
func closedByPeer(net.Conn) bool { return false }
