package closure

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/weir/weir/allocation"
)

const second = allocation.Second

func keyOf(i int) (key allocation.KeyID) {
	binary.LittleEndian.PutUint32(key[:], uint32(i))
	return key
}

// tell has a set hear notices as messages from a node with the same clock.
func tell(t *testing.T, s *Set, notices ...Notice) {
	t.Helper()
	messages, _ := (&Set{outbox: notices}).Messages(0)
	for _, message := range messages {
		if _, err := s.Receive(message, 0, 0); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNoticesReachANodeWithAnotherClock(t *testing.T) {
	const count = maxPerMessage + 1
	notice := func(i int, until micros) Notice {
		return Notice{Key: keyOf(i), Plan: 0xfeedface, Tier: 3, Reset: i%2 == 0, At: 900 * second, Until: until}
	}
	from, to := NewSet(1), NewSet(2)
	for i := range count {
		from.Publish(notice(i, 5*second), false, 0)
	}
	messages, sent := from.Messages(1000 * second)
	if len(messages) != 2 || sent != count || len(from.Streamed(0)) != count/2 || from.Unsent() {
		t.Fatalf("%d notices in %d messages", sent, len(messages))
	}
	for _, message := range messages {
		if _, err := to.Receive(message, 970*second, 0); err != nil {
			t.Fatal(err)
		}
	}
	for i := range count {
		if got := to.Get(PrefixOf(keyOf(i))); got == nil || got.Notice != notice(i, 35*second) {
			t.Fatalf("key %d has the closure %+v", i, got)
		}
	}
	if to.Unsent() {
		t.Error("a node passes on what it heard")
	}
}

func TestLatestNoticeStandsWhateverTheOrder(t *testing.T) {
	closing, opening := Notice{At: 1, Until: 60 * second}, Notice{At: 2}
	for _, notices := range [][]Notice{{closing, opening}, {opening, closing}} {
		s := NewSet(1)
		if tell(t, s, notices...); s.Closed(0) != 0 {
			t.Errorf("after %+v the key is closed", notices)
		}
	}
}

func TestResetIsRememberedThroughLaterNotices(t *testing.T) {
	s := NewSet(1)
	tell(t, s, Notice{Reset: true, At: 5}, Notice{At: 6, Until: second})
	if s.Expire(resetLife - 1); s.Get(0) == nil || s.Get(0).Resets[0].At != 5 {
		t.Fatalf("got %+v", s.Get(0))
	}
	if s.Expire(resetLife); s.Get(0) != nil {
		t.Error("the reset is remembered for good")
	}
}

func TestKeyDoesNotInheritTheResetOfOneWithItsPrefix(t *testing.T) {
	s, other := NewSet(1), allocation.KeyID{15: 1}
	tell(t, s, Notice{Reset: true, At: 5}, Notice{Key: other, At: 4, Until: second})
	if got := s.Get(0); got.Key != other || got.Resets != nil {
		t.Errorf("got %+v", got)
	}
}

func TestSetIsBoundedAndExpireMakesRoom(t *testing.T) {
	s := NewSet(1)
	for i := range MaxClosures + 10 {
		s.hear(Notice{Key: keyOf(i), Until: second}, 0)
	}
	if closed := s.Closed(0); closed != MaxClosures {
		t.Errorf("%d keys are closed, want %d", closed, MaxClosures)
	}
	now := second + afterlife
	s.Expire(now)
	if s.hear(Notice{Until: now + second}, now); s.Closed(now) != 1 {
		t.Error("the sweep made no room")
	}
}

func TestNodesCheckALongClosureAtDifferentTimes(t *testing.T) {
	var checks []micros
	for seed := range uint64(40) {
		s := NewSet(seed)
		tell(t, s, Notice{At: 12345, Until: 3600 * second})
		checks = append(checks, s.Get(0).CheckAt)
	}
	if first, last := slices.Min(checks), slices.Max(checks); first < checkEvery || last >= 2*checkEvery || last-first < checkEvery/2 {
		t.Errorf("the checks come from %v to %v", first.Duration(), last.Duration())
	}
}

func TestOnlyAMalformedMessageOfAKnownKindIsAnError(t *testing.T) {
	for message, malformed := range map[string]bool{"": false, "\x02from a later release": false, "\x01cut short": true} {
		if notices, err := NewSet(1).Receive([]byte(message), 0, 0); notices != 0 || (err != nil) != malformed {
			t.Errorf("%q has %d notices, and the error %v", message, notices, err)
		}
	}
}
