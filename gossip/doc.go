// Package gossip tells the nodes of a fleet who is alive, and carries small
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
package gossip
