package syncer

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/testenv"
)

func testJournal() allocation.Journal {
	return allocation.Journal{Name: "test", Tag: allocation.ControlTag, Capacity: 10_000, Keep: hour}
}

func entryOf(i int) allocation.Entry {
	return allocation.Entry{ID: allocation.EntryID(keyOf(i)), Until: hour, Body: fmt.Sprintf("%06d", i)}
}

func TestScriptKeepsJournalsAsTheGoLedgerDoes(t *testing.T) {
	t.Parallel()
	var (
		twin                    allocation.Ledger
		cursors                 [2][4]allocation.Cursor
		refused, paged, renewed int
	)
	now, random, s := future, rand.New(rand.NewPCG(1, 1)), newSyncer(t, testenv.StartRedis(t).Client())
	s.fakeNow = func() allocation.Micros { return now }
	for step := range 3000 {
		now += allocation.Micros(random.Int64N(20_000))
		which, reader := random.IntN(2), random.IntN(4)
		sync := allocation.JournalSync{
			Journal: allocation.Journal{Name: fmt.Sprint(which), Capacity: 20, Evict: which == 0, Keep: allocation.Second},
			After:   cursors[which][reader], Limit: 1 + random.IntN(6),
		}
		if random.IntN(200) == 0 && sync.After.Epoch > 0 { // as if the ledger had lost something
			sync.After.Seq += hour
		}
		for range random.IntN(4) / 2 * (1 + random.IntN(3)) {
			e := entryOf(random.IntN(40))
			if e.Until = 1 + allocation.Micros(random.Int64N(3_000_000)); random.IntN(2) == 0 {
				e.At = now - allocation.Micros(random.Int64N(500_000))
				e.Until += e.At
			}
			sync.Writes = append(sync.Writes, e)
		}
		b := &allocation.Batch{Journals: []allocation.JournalSync{sync}}
		got, want := mustExchange(t, s, b).Pages[0], twin.Apply(b, now).Pages[0]
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("step %d, %+v:\nLua %+v\n Go %+v", step, sync, got, want)
		}
		if refused += got.Refused; got.More {
			paged++
		} else if sync.After.Epoch != got.Next.Epoch {
			renewed++
		}
		cursors[which][reader] = got.Next
	}
	if min(refused, paged, renewed) == 0 {
		t.Errorf("%d writes were refused, %d pages were full, and %d had a new epoch", refused, paged, renewed)
	}
}

func TestScriptKeepsStreamsAsTheGoLedgerDoes(t *testing.T) {
	t.Parallel()
	var (
		twin    allocation.Ledger
		cursors [4]allocation.Cursor
		behind  int
	)
	client := testenv.StartRedis(t).Client()
	now, random, s := future, rand.New(rand.NewPCG(1, 1)), newSyncer(t, client)
	s.fakeNow = func() allocation.Micros { return now }
	stream := allocation.Journal{Name: "stream", Capacity: 5000, Keep: hour, Stream: true}
	for step := range 3000 {
		now += allocation.Micros(random.Int64N(20_000))
		reader := min(int(random.ExpFloat64()*0.7), len(cursors)-1) // the last is seldom there
		sync := allocation.JournalSync{Journal: stream, After: cursors[reader], Limit: 1}
		if random.IntN(200) == 0 { // as if the ledger had lost something
			sync.After.Seq += hour
		}
		for range random.IntN(4) {
			sync.Writes = append(sync.Writes, allocation.Entry{Body: fmt.Sprintf("%0*d", 1+random.IntN(200), step)})
		}
		b := &allocation.Batch{Journals: []allocation.JournalSync{sync}}
		got, want := mustExchange(t, s, b).Pages[0], twin.Apply(b, now).Pages[0]
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("step %d, %+v:\nLua %+v\n Go %+v", step, sync, got, want)
		}
		if cursors[reader] = got.Next; len(got.Entries) > 0 && len(got.Entries[0].Body) == stream.Capacity {
			behind++
		}
	}
	if chunks := client.ZCard(t.Context(), string(s.names.appendJournal(nil, &stream))).Val(); behind == 0 || chunks == 0 || chunks > 6 {
		t.Errorf("%d readers were further behind than the stream reaches, and it has %d chunks", behind, chunks)
	}
}

func TestOneChangeCostsTheSameInAnyJournal(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	s, cursor := settledSyncer(t, client), allocation.Cursor{}
	write := func(from, to, limit int) {
		sync := allocation.JournalSync{Journal: testJournal(), After: cursor, Limit: limit}
		for i := from; i < to; i++ {
			sync.Writes = append(sync.Writes, entryOf(i))
		}
		cursor = mustExchange(t, s, &allocation.Batch{Journals: []allocation.JournalSync{sync}}).Pages[0].Next
	}
	cost := func(i int) string {
		check(t, client.ConfigResetStat(t.Context()).Err())
		write(i, i+1, 10)
		stats := client.InfoMap(t.Context(), "stats")
		return stats.Item("Stats", "total_commands_processed") + " commands, bytes: " + stats.Item("Stats", "total_net_output_bytes")
	}
	write(0, 1, 0)
	small := cost(1)
	write(2, 5000, 0)
	if large := cost(5000); large != small {
		t.Errorf("%s among 5,000 entries, but %s among 2", large, small)
	}
	for _, key := range client.Keys(t.Context(), "*").Val() {
		if client.TTL(t.Context(), key).Val() < hour.Duration() {
			t.Errorf("%s has no TTL, or too short a one", key)
		}
	}
}

func TestAJournalReplacesAForeignValue(t *testing.T) {
	t.Parallel()
	client := testenv.StartRedis(t).Client()
	check(t, client.LPush(t.Context(), "weir:v1:{control}:test", "foreign").Err())
	sync := allocation.JournalSync{Journal: testJournal(), Writes: []allocation.Entry{entryOf(1)}, Limit: 10}
	if page := mustExchange(t, newSyncer(t, client), &allocation.Batch{Journals: []allocation.JournalSync{sync}}).Pages[0]; len(page.Entries) != 1 {
		t.Errorf("read %+v", page)
	}
}
