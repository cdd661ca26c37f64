package exact

import "slices"

// A record is a key's denials that still count toward a ban, and the end of any that it has.
type record struct {
	denials     []int64 // when each stops counting, in order
	bannedUntil int64
}

func (r *record) banned(now int64) bool { return r != nil && now < r.bannedUntil }

func (r *record) idle(now int64) bool {
	return r == nil || (!r.banned(now) && (len(r.denials) == 0 || r.denials[len(r.denials)-1] <= now))
}

// countsTowardBan reports whether a claim that is over was denied by the key's own limits.
// A block is no such denial, nor is a shared limit that other keys have used up.
func (c *Claim) countsTowardBan(now int64) bool {
	return c.ban.For > 0 && !c.soft && !c.Banned && !c.limits.blocks() && (c.shared == nil || !c.use.hasSlot(c.limits, now))
}

// countDenial bans the key if this denial is the one that earns it.
func (c *Claim) countDenial(now int64) {
	if c.use.record == nil {
		c.use.record = new(record)
	}
	r := c.use.record
	old, _ := slices.BinarySearch(r.denials, now+1)
	r.denials = append(r.denials[old:], now+c.ban.After.Per.Microseconds())
	if c.Banned = int64(len(r.denials)) >= c.ban.After.Count; c.Banned {
		*r = record{bannedUntil: now + c.ban.For.Microseconds()}
	}
}
