package exact

import "slices"

// running is when each of a key's requests in flight will end, in order.
type running struct{ ends []int64 }

// inFlight returns how many of the key's requests have not ended.
func (u *Use) inFlight(now int64) int64 {
	r := u.running
	if r == nil {
		return 0
	}
	ended, _ := slices.BinarySearch(r.ends, now+1)
	r.ends = r.ends[ended:]
	return int64(len(r.ends))
}

func (u *Use) hasSlot(limits *Limits, now int64) bool {
	return limits.InFlight == 0 || u.inFlight(now) < limits.InFlight
}

func (u *Use) takeSlot(limits *Limits, until int64) {
	if limits.InFlight == 0 {
		return
	}
	if u.running == nil {
		u.running = new(running)
	}
	i, _ := slices.BinarySearch(u.running.ends, until)
	u.running.ends = slices.Insert(u.running.ends, i, until)
}
