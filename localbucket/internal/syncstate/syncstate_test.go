package syncstate

import "testing"

func TestEventsLeadWhereTheyShould(t *testing.T) {
	for name, c := range map[string]struct {
		events []Event
		want   State
	}{
		"a whole sync":                       {[]Event{Schedule, QueueReport, Send, Answer}, Idle},
		"a tick does not put off a due sync": {[]Event{Hurry, Schedule}, Due},
		"a scheduled sync can be hurried":    {[]Event{Schedule, Hurry}, Due},
		"a queued key keeps its place":       {[]Event{QueueReport, Hurry, Schedule}, QueuedReport},
		"a report can become urgent":         {[]Event{QueueReport, QueueUrgent}, QueuedUrgent},
		"and the other way round":            {[]Event{QueueUrgent, QueueReport}, QueuedReport},
		"a tick outlasts the sync in flight": {[]Event{Send, Schedule, Answer}, Scheduled},
		"so does a hurry":                    {[]Event{Send, Schedule, Hurry, Schedule, Answer}, Due},
		"a stalled key is not hurried":       {[]Event{Send, Stall, Hurry, Schedule, Answer}, Stalled},
		"until it resumes":                   {[]Event{Stall, Resume, Hurry}, Due},
		"or a request has it queued":         {[]Event{Stall, QueueUrgent}, QueuedUrgent},
		"resuming leaves a planned sync be":  {[]Event{Schedule, Resume}, Scheduled},
	} {
		got := Idle
		for _, e := range c.events {
			got = got.After(e)
		}
		if got != c.want {
			t.Errorf("%s: state %d, want %d", name, got, c.want)
		}
	}
}

func TestKeyHasOneSyncInFlightAtMost(t *testing.T) {
	for s := Idle; s <= Stalled; s++ {
		for e := Schedule; e <= Resume; e++ {
			want := e == Send || (s.InFlight() && e != Answer && e != Stall)
			if next := s.After(e); next.InFlight() != want || (next.Queued() && s.InFlight()) {
				t.Errorf("event %d takes state %d to %d", e, s, next)
			}
		}
	}
}
