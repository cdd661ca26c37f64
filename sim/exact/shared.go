package exact

// fits reports whether a claim's tokens are there. Under a shared limit, one that does not
// fit its key's limits borrows: it must leave half the bucket, or find it full.
func (c *Claim) fits(now int64) bool {
	guaranteed := c.use.fits(c.limits, c.cost, now)
	if c.shared == nil || c.cost == 0 {
		return guaranteed
	}
	need := c.cost
	if c.borrows = !guaranteed; c.borrows {
		g := &c.shared.gauges[0]
		capacity := int64(g.tokens(g.capacity))
		need = max(min(need+capacity/2, capacity), need)
	}
	return !c.limits.blocks() && c.SharedUse.fits(c.shared, need, now)
}

func (c *Claim) charge(now int64) {
	if !c.borrows {
		c.use.add(c.limits, c.actual, now)
	}
	if c.shared != nil {
		c.SharedUse.add(c.shared, c.actual, now)
	}
}
