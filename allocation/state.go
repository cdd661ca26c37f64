package allocation

// State is what one tier remembers of one key. It counts use rather than what
// is left, so that it survives a change of limit. The zero State is unused.
//
//	kind            Used                 Aux                          At
//	buckets         tokens missing       refill toward the next one,  last refill
//	                                     in 1/Period of a token
//	fixed window    in this window       the window's start           the window's end
//	sliding window  in this window       use in the one before        the window's end
//	sliding log     the sum of the log   -                            the latest entry
type State struct {
	Used Tokens
	Aux  int64
	At   Micros
	Log  *Log // a sliding log's entries; may be nil when there are none
}

// Clone returns a copy that shares nothing with s.
func (s State) Clone() State {
	if s.Log != nil {
		log := append(Log(nil), *s.Log...)
		s.Log = &log
	}
	return s
}

// Advance brings s to the instant now. The other methods expect a State that
// has been advanced. If the clock has stepped back, no time has passed.
func (t *Tier) Advance(s *State, now Micros) {
	switch t.Kind {
	case TokenBucket, LeakyBucket:
		t.refill(s, now)
	case FixedWindow:
		t.rollFixed(s, now)
	case SlidingWindow:
		t.rollSliding(s, now)
	case SlidingLog:
		s.forget(now - t.Period)
	}
}

func (t *Tier) refill(s *State, now Micros) {
	s.Used, s.Aux = t.Refilled(s.Used, s.Aux, now-s.At)
	s.At = now
}

// Refilled returns a bucket's Used and Aux after some time.
func (t *Tier) Refilled(used Tokens, aux int64, span Micros) (Tokens, int64) {
	if used > 0 && span > 0 {
		whole, rest := mulDiv(int64(t.Count), int64(span), aux, int64(t.Period))
		used, aux = used-Tokens(whole), rest
	}
	if used <= 0 {
		return 0, 0
	}
	return used, aux
}

// Drawn returns a bucket's Used and Aux after a cost or a refund.
func Drawn(used Tokens, aux int64, cost Tokens) (Tokens, int64) {
	if used = bounded(used + cost); used == 0 {
		return 0, 0
	}
	return used, aux
}

// UntilRefilled returns how long until a bucket with some Used and Aux has want tokens.
func (t *Tier) UntilRefilled(used Tokens, aux int64, want Tokens) Micros {
	missing := used - (t.Capacity - want)
	if missing <= 0 {
		return 0
	}
	// ⌈(missing·Period − Aux) / Count⌉, with every term positive.
	wait, _ := mulDiv(int64(missing-1), int64(t.Period), int64(t.Period)-aux+int64(t.Count)-1, int64(t.Count))
	return Micros(wait)
}

func (t *Tier) rollFixed(s *State, now Micros) {
	if now >= Micros(s.Aux) && now < s.At {
		return
	}
	start, end := t.Window(now)
	if now >= s.At {
		s.Used = t.carried(s.Used, (end-s.At)/t.Period)
	}
	s.Aux, s.At = int64(start), end
}

// carried returns what is left of some use after so many windows have paid for it.
func (t *Tier) carried(used Tokens, windows Micros) Tokens {
	if !t.Carries || Tokens(windows) > used/t.Count {
		return 0
	}
	return used - Tokens(windows)*t.Count
}

// Inherit makes a state that was counted under a limit of count fit to be read by t.
// A smaller window that carries would take all the use for debt, and stay closed for
// many periods. It is left one window in debt, which is enough to close the key, and
// one more for each that the larger limit needs to pay off the rest.
func (t *Tier) Inherit(s *State, count Tokens) {
	if t.Carries && t.Kind != SlidingLog && count > t.Count && s.Used > 2*t.Capacity {
		s.Used = (2 + (s.Used-2*t.Capacity)/count) * t.Capacity
	}
}

func (t *Tier) rollSliding(s *State, now Micros) {
	if now >= s.At-t.Period && now < s.At {
		return
	}
	_, end := t.Window(now)
	switch {
	case end > s.At && t.Carries:
		previous := t.carried(s.Used, (end-s.At)/t.Period-1)
		s.Used = t.carried(previous, 1)
		s.Aux = int64(previous - s.Used)
	case end == s.At+t.Period:
		s.Used, s.Aux = 0, int64(s.Used)
	case end > s.At:
		s.Used, s.Aux = 0, 0
	}
	s.At = end
}

// Available returns the whole tokens that can be spent at now. It is negative
// while the key is in debt.
func (t *Tier) Available(s *State, now Micros) Tokens {
	left := t.Capacity - s.Used
	if t.Kind == SlidingWindow && s.Aux > 0 {
		weighted, _ := mulDiv(s.Aux, int64(s.At-now), int64(t.Period)-1, int64(t.Period))
		left -= Tokens(weighted)
	}
	return left
}

// Charge records tokens spent at an instant no later than now, or gives them
// back if negative. A window takes only what belongs to it; a bucket has no
// past, and takes everything now. Charging late is always the safe side.
func (t *Tier) Charge(s *State, tokens Tokens, at, now Micros) {
	switch t.Kind {
	case TokenBucket, LeakyBucket:
		s.Used, s.Aux = Drawn(s.Used, s.Aux, tokens)
	case FixedWindow:
		if at >= Micros(s.Aux) {
			s.Used = bounded(s.Used + tokens)
		}
	case SlidingWindow:
		if at >= s.At-t.Period {
			s.Used = bounded(s.Used + tokens)
		} else if at >= s.At-2*t.Period {
			s.Aux = int64(bounded(Tokens(s.Aux) + tokens))
		}
	case SlidingLog:
		if at > now-t.Period {
			t.chargeLog(s, tokens, at)
		}
	}
}

// chargeLog makes an entry. A log that carries dates what does not fit in the
// future, at the instant when half of it would have fitted. An entry that is
// several times the limit stays for as many periods.
func (t *Tier) chargeLog(s *State, tokens Tokens, at Micros) {
	if over := min(s.Used+tokens-t.Capacity, tokens); t.Carries && over > 0 {
		s.log(tokens-over, at)
		periods := max((over+t.Capacity/2)/t.Capacity, 1)
		span := Micros(min(float64(periods)*float64(t.Period), float64(maxRecordLife)))
		tokens, at = over, min(s.entryFreeing(s.Used-t.Capacity+(over+1)/2)+span, at+maxRecordLife)
	}
	s.log(tokens, at)
}

func bounded(t Tokens) Tokens { return min(max(t, 0), saturation) }

// ReadyAt returns the first instant, from now on, at which want tokens are
// available if nothing more is spent. want is at most the tier's capacity.
func (t *Tier) ReadyAt(s *State, want Tokens, now Micros) Micros {
	room := t.Capacity - want // the use that leaves want available
	switch {
	case t.IsBucket():
		return now + t.UntilRefilled(s.Used, s.Aux, want)
	case t.Available(s, now) >= want:
		return now
	case t.Kind == SlidingLog:
		return s.entryFreeing(s.Used-room) + t.Period
	case s.Used <= room:
		return s.At - t.fadeTime(room-s.Used, Tokens(s.Aux))
	}
	end, used := t.lastWindowOver(s, room)
	if t.Kind == FixedWindow {
		return end
	}
	rest := t.carried(used, 1)
	return end + t.Period - t.fadeTime(room-rest, used-rest)
}

// lastWindowOver returns the end and the use of the last window whose use is more than room.
func (t *Tier) lastWindowOver(s *State, room Tokens) (end Micros, used Tokens) {
	if !t.Carries {
		return s.At, s.Used
	}
	later := (s.Used - room - 1) / t.Capacity
	span, _ := mulDiv(int64(later), int64(t.Period), 0, 1)
	return s.At + Micros(span), s.Used - later*t.Capacity
}

// fadeTime returns how long before a sliding window's end the use of the
// window before it weighs no more than room.
func (t *Tier) fadeTime(room, previous Tokens) Micros {
	span, _ := mulDiv(int64(room), int64(t.Period), 0, int64(previous))
	return Micros(span)
}

// Charges returns the use that a window remembers, as charges that would
// rebuild it.
func (t *Tier) Charges(s *State) []Charge {
	var charges []Charge
	add := func(tokens Tokens, at Micros) {
		if tokens > 0 {
			charges = append(charges, Charge{Tier: t.ID(), Tokens: tokens, At: at})
		}
	}
	switch t.Kind {
	case SlidingLog:
		for _, e := range s.entries() {
			add(e.Tokens, e.At)
		}
	case SlidingWindow:
		add(Tokens(s.Aux), s.At-t.Period-1)
		add(s.Used, s.At-1)
	default:
		add(s.Used, s.At-1)
	}
	return charges
}
