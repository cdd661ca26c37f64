// Package gossip tells the nodes of a fleet who is alive, and carries
// messages between them. Applications need only [Config]; the rest serves package
// node.
//
// Nodes find each other through seeds and through the addresses given to
// [Mesh.Introduce]. Peers that fall silent are retried for an hour, so the sides
// of a healed partition merge with neither.
//
// Only nodes with the same fleet name and secret can join. With a secret, all
// traffic is encrypted and authenticated; without one, gossip listens on and
// contacts loopback addresses only. Whoever holds the secret is trusted: a
// sender's name is its own claim, and a recorded message can be replayed.
//
// Membership is eventually consistent. A crash takes several seconds to notice,
// and looks the same as a pause, a partition, or a goodbye that never arrived.
// Messages may be lost, repeated or reordered.
//
// A message of up to 1,000 bytes travels in one UDP packet. A larger one, up to
// [MaxPayload], travels as fragments of that size, and is delivered whole or not at
// all. Nothing is sent twice, so the larger a message is, the likelier it is to be
// lost. A node holds at most 16 incomplete messages for each peer and 256 in all
// (4 MiB and 64 MiB), for one to two seconds; those that it gives up count in
// [Stats] as dropped.
//
// Packets wait in the socket while the process is not running, and the kernel drops
// those that do not fit, uncounted. A node asks for a buffer of 4 MiB, but Linux
// grants no more than net.core.rmem_max. Where that is 208 KiB, a common default,
// the socket holds about 180 packets.
package gossip
