package allocation

import "slices"

// maxLogEntries bounds a sliding log's record. Up to this many requests in a
// period, the log is exact.
const maxLogEntries = 100

// A Log is a sliding log's entries, oldest first, at distinct instants.
type Log []LogEntry

// A LogEntry is tokens spent at one instant.
type LogEntry struct {
	At     Micros
	Tokens Tokens
}

func (s *State) entries() Log {
	if s.Log == nil {
		return nil
	}
	return *s.Log
}

// forget drops the entries made at or before an instant.
func (s *State) forget(upTo Micros) {
	log, old := s.entries(), 0
	for ; old < len(log) && log[old].At <= upTo; old++ {
		s.Used -= log[old].Tokens
	}
	if old > 0 {
		*s.Log = slices.Delete(log, 0, old)
	}
}

// log adds tokens at an instant, or takes them out if negative.
func (s *State) log(tokens Tokens, at Micros) {
	if tokens = min(tokens, saturation-s.Used); tokens == 0 {
		return
	}
	if s.Log == nil {
		s.Log = new(Log)
	}
	log := *s.Log
	i := len(log)
	for i > 0 && log[i-1].At >= at {
		i--
	}
	if tokens < 0 {
		s.unlog(-tokens, i)
		return
	}
	if i < len(log) && log[i].At == at {
		log[i].Tokens += tokens
	} else {
		*s.Log = slices.Insert(log, i, LogEntry{at, tokens}).compact()
	}
	s.Used, s.At = s.Used+tokens, max(s.At, at)
}

// unlog takes tokens out of entry i and those after it, where merging and
// late reports will have moved them.
func (s *State) unlog(tokens Tokens, i int) {
	log := *s.Log
	for tokens > 0 && i < len(log) {
		taken := min(tokens, log[i].Tokens)
		tokens, s.Used = tokens-taken, s.Used-taken
		if log[i].Tokens -= taken; log[i].Tokens == 0 {
			log = slices.Delete(log, i, i+1)
		}
	}
	*s.Log = log
}

// compact keeps the log within its bound by moving one entry forward into the
// next: the one for which that holds back the least quota for the least time.
func (l Log) compact() Log {
	if len(l) <= maxLogEntries {
		return l
	}
	delay := func(i int) float64 { return float64(l[i].Tokens) * float64(l[i+1].At-l[i].At) }
	best := 0
	for i := 1; i < len(l)-1; i++ {
		if delay(i) < delay(best) {
			best = i
		}
	}
	l[best+1].Tokens += l[best].Tokens
	return slices.Delete(l, best, best+1)
}

// entryFreeing returns the instant of the entry with whose expiry the log has
// shed the given tokens.
func (s *State) entryFreeing(tokens Tokens) Micros {
	for _, e := range s.entries() {
		if tokens -= e.Tokens; tokens <= 0 {
			return e.At
		}
	}
	return s.At
}
