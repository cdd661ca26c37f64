package journal

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/engine/link"
)

const hour = 3600 * allocation.Second

// A fleet is a ledger that answers at once. Package syncer shows that Redis answers alike.
type fleet struct {
	t       *testing.T
	journal allocation.Journal
	ledger  *allocation.Ledger
	history []func(*allocation.Ledger) // every exchange so far
	now     micros
}

func newFleet(t *testing.T) *fleet {
	return &fleet{t: t, journal: allocation.Journal{Name: "test", Capacity: 10_000, Keep: hour}, ledger: new(allocation.Ledger), now: hour}
}

// snapshot returns a function that takes the ledger back to this moment.
func (f *fleet) snapshot() (restore func()) {
	history := f.history
	return func() {
		f.ledger = new(allocation.Ledger)
		for _, exchange := range history {
			exchange(f.ledger)
		}
	}
}

// poll gives a follower its turn, and as many more as it wants.
func (f *fleet) poll(follower Follower) {
	for first := true; first || follower.Urgent(); first = false {
		f.now += allocation.Millisecond
		b, now := &allocation.Batch{Journals: []allocation.JournalSync{follower.Next(f.now)}}, f.now
		f.history = append(f.history, func(l *allocation.Ledger) { l.Apply(b, now) })
		follower.Complete(&b.Journals[0], &f.ledger.Apply(b, now).Pages[0], now)
	}
}

// A member is a replica, and what it has said is in force.
type member struct {
	*Replica
	*fleet
	told map[allocation.EntryID]string
}

func (f *fleet) join() *member {
	m := &member{fleet: f, told: map[allocation.EntryID]string{}}
	m.Replica = NewReplica(f.journal, new(link.Clock), 1, func(e Event) {
		if delete(m.told, e.Entry.ID); e.Change == Started {
			m.told[e.Entry.ID] = e.Entry.Body
		}
	})
	return m
}

func idOf(name string) allocation.EntryID { return allocation.EntryID(allocation.NewKeyID("", name)) }

func (m *member) try(name string, lasts micros) error {
	err := errors.New("no answer")
	m.Update(func(result error) { err = result }, entry{ID: idOf(name), Until: lasts, Body: name})
	m.poll(m.Replica)
	return err
}

func (m *member) write(name string, lasts micros) {
	m.t.Helper()
	if err := m.try(name, lasts); err != nil {
		m.t.Fatal(err)
	}
}

func (m *member) offer(names ...string) {
	for i, name := range names {
		m.Offer(entry{ID: idOf(name), At: m.now, Until: m.now + 10*hour + micros(i), Body: name}, m.now)
	}
}

// sync is two polls, since what one finds lost goes back with the next.
func (m *member) sync() {
	for range 2 {
		m.Allow(1 << 20)
		m.poll(m.Replica)
	}
}

func (m *member) want(names ...string) {
	m.t.Helper()
	want := map[allocation.EntryID]string{}
	for _, name := range names {
		want[idOf(name)] = name
	}
	if !maps.Equal(m.told, want) {
		m.t.Errorf("%d entries are in force, want %d: %.80s", len(m.told), len(want), strings.Join(names, " "))
	}
}

func numbered(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("n", i))
	}
	return names
}

func TestChangesReachEveryReplica(t *testing.T) {
	f, many := newFleet(t), numbered(3*PageSize)
	a, b := f.join(), f.join()
	a.write("kept", allocation.Forever)
	a.write("removed", hour)
	b.sync()
	b.want("kept", "removed")
	b.write("removed", 0)
	b.offer(many...)
	b.sync()
	for _, m := range []*member{a, b, f.join()} {
		m.sync()
		m.want(append(many, "kept")...)
	}
}

func TestEntriesEndOnTimeWithoutTheLedger(t *testing.T) {
	m := newFleet(t).join()
	m.write("short", allocation.Second)
	m.write("long", hour)
	next := m.Expire(m.now)
	m.want("short", "long")
	if m.Expire(next); next > m.now+allocation.Second {
		t.Errorf("it ended %d µs late", next-m.now-allocation.Second)
	}
	m.want("long")
}

func TestReplicasGiveBackWhatTheLedgerLost(t *testing.T) {
	for _, outage := range []micros{0, 3 * hour / 4} { // the second is past half of Keep
		for _, empty := range []bool{true, false} {
			f := newFleet(t)
			a, b, lose := f.join(), f.join(), f.snapshot()
			a.write("old", 10*hour)
			a.write("removed", allocation.Forever)
			if !empty {
				lose = f.snapshot()
			}
			a.write("removed", 0)
			b.sync()
			a.write("known to a alone", 10*hour)
			lose()
			f.now += outage
			b.write("new", hour) // so that a cannot tell by the head alone
			b.sync()
			a.sync()
			for _, m := range []*member{a, b, f.join()} {
				m.sync()
				m.want("old", "known to a alone", "new")
			}
		}
	}
}

func TestReplicaThatMissedARemovalForGoodDropsTheEntry(t *testing.T) {
	f := newFleet(t)
	a, away := f.join(), f.join()
	a.write("removed", allocation.Forever)
	away.sync()
	a.write("removed", 0)
	f.now += 2 * hour
	a.write("kept", allocation.Forever)
	away.sync()
	away.want("kept")
}

func TestFullJournalRefusesOrEvicts(t *testing.T) {
	f, names := newFleet(t), numbered(1000)
	f.journal.Capacity = 1
	strict := f.join()
	strict.write("first", hour)
	if err := strict.try("second", hour); !errors.Is(err, ErrFull) {
		t.Errorf("the second write: %v", err)
	}
	strict.write("first", allocation.Forever)
	strict.want("first")

	f.journal = allocation.Journal{Name: "evicting", Capacity: 100, Evict: true, Keep: hour}
	a, b := f.join(), f.join()
	for i := 0; i < len(names); i += 50 {
		a.offer(names[i : i+50]...)
		a.sync()
		b.sync()
	}
	a.want(names[900:]...)
	b.want(names[900:]...)
}

func TestFeedHandsOnNothingTwiceAfterALoss(t *testing.T) {
	f, read := newFleet(t), ""
	feed := NewFeed(f.journal, func(e entry, _ micros) { read += e.Body })
	post := func(name string) {
		feed.Post(entry{ID: idOf(name), Until: hour, Body: name})
		f.poll(feed)
	}
	post("a")
	lose := f.snapshot()
	post("b")
	lose()
	f.poll(feed)
	if post("c"); read != "abc" {
		t.Errorf("read %s", read)
	}
}
