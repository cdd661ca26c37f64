// Package syncer carries syncs to the ledger in Redis, where a Lua script gives
// the same answers as [allocation.Ledger]. It needs a 64-bit Redis 6.2 or later,
// or Valkey: one server, Sentinel, Cluster, or a sharded service behind one address.
//
// Each key's sync is atomic, and timed by Redis's clock. A script call is sent again
// only if it cannot have run: no byte of it was written, or Redis refused it for an
// unknown script, a migrating slot or keys in several slots. Every call ends with
// its context. The package does not batch, schedule or back off. It has no circuit
// breaker, and cannot restore what Redis has lost.
//
// Programs that only limit requests need package node, not this one.
//
// # Permissions
//
// With the prefix "weir", this user can do all that this package needs. A node
// needs a little more, which docs/operations.md lists.
//
//	ACL SETUSER weir on >PASSWORD ~weir:* +evalsha +eval +time +mget +set +type +del +expireat +zadd +zrem +zrange
//
// On Cluster, add +cluster|shards +cluster|slots +asking +readonly. For a client
// with a name, add +client|setname, and for a database other than 0, +select.
// [Syncer.Memory] alone needs +info. After a lost connection, the idle ones are
// tested with PING, for which a refusal serves as well as an answer.
//
// # Stored format, version 1
//
// Every key has a TTL, set by the script call that writes it. TAG is one of 128
// words whose Cluster slots are evenly spaced, and HASH is an [allocation.KeyID]
// in unpadded URL base64. Another format would have other names.
//
//	PREFIX:v1:{TAG}:HASH   a string: the record of one rule and key
//	PREFIX:v1:{TAG}:fleet  a sorted set: the live nodes, in the first tag
//	PREFIX:v1:{TAG}:shard  a string, for 10 s after a node starts: tells a proxy's shards apart
//	PREFIX:v1:{TAG}:HASH:slots  a string: the key's requests in flight
//	PREFIX:v1:{TAG}:receipts:NODE  a string: which of a node's counts have been taken; see lua/receipt.lua
//	PREFIX:v1:{TAG}:NAME          a sorted set: a journal; TAG may also be "control"
//	PREFIX:v1:{TAG}:NAME:version  a string: its epoch and head, as in its header
//	PREFIX:v1:{TAG}:usage:RULE    a sorted set: the index of the tag's keys that have used a calendar quota
//	PREFIX:v1:{TAG}:thresholds    a sorted set: the queue of thresholds that are yet to be delivered
//
// A record is a header, its accounts and its holders. Fields are little-endian
// integers of 7 bytes unless marked, and instants are Unix microseconds. A value
// of another type or shape counts as no record, and the next write replaces it.
//
//	header   version (1), accounts (1), holders (4), expires, written, revision, lowered, repaired
//	account  tier id, count, capacity, used, aux, at, idle, log entries (1); then at and tokens for each entry
//	holder   node, seq (8), charge number (8), spent (8), held, lease end, demand, paced (1)
//
// Where paced is 2, demand is a lease that was charged whole, and whose node may yet account for it.
//
// A holder with a negative node is no node: -1 has the largest cost that leases leave room
// for, and -2 less a period has the instant of the last reset of that period, both as spent.
//
// Nor is one from 2^52 on. It is a tally: one period of a quota, kept until its lease end,
// when the next period ends. A release that knows no tallies sees an idle node, and keeps it.
//
//	node    2^52 + 4 × tier id + 0 if it is not in the index, 1 if it is, 2 if with the key's name
//	seq     128 × the period's end in seconds + the highest threshold that was raised
//	number  the limit
//	spent   what was served; with 3 added to node instead, the leases that the tally before leaves out
//
// The members of an index and of a queue have big-endian fields, of 8 bytes unless marked.
// A label is the key's ID (16) and any name. A queue's scores are described in lua/claim.lua.
//
//	index  tier id, end in seconds, key (16), start, the next period's end, label
//	queue  level (1), tier id, start, end, used, limit, rule, a zero byte, label
//
// The fleet's entries all have the score 0, and big-endian fields after a letter:
//
//	e  expires, node
//	m  node, seq (8), reserved parts (4), expires, gossip address
//	p  node, gossip address; only for a node that has one
//	t  nodes (4), reserved parts (4), latest expiry
//
// A key's slots expire [allocation.SlotLife] after their last report. They are 29
// little-endian bytes for each node: node, seq, held (4), demand (4), and the instant
// of its report.
//
// A journal's two keys expire together, after its last entry. Its members too have the
// score 0, and big-endian fields after a letter, here of 8 bytes unless marked. Each
// change gets a higher seq, and head is the highest.
//
//	c  seq, id (16), at, until, body
//	h  epoch, head, entries (4), latest until
//	i  id (16), seq, at, until
//	x  until, id (16)
//
// A stream has the same two keys. Its version is followed by its latest bytes, and head counts
// all that were written. Each member of its set is the head at the time (8), and the bytes before.
package syncer
