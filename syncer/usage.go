package syncer

import (
	"context"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/allocation"
)

// usagePage keeps each command of a listing to a fraction of a millisecond.
const usagePage = 256

// ListUse yields a listing's rows, in no order. It reads a page at a time, with no script,
// and ends at its first error.
func (s *Syncer) ListUse(ctx context.Context, listing allocation.Listing) iter.Seq2[allocation.PeriodUse, error] {
	return func(yield func(allocation.PeriodUse, error) bool) {
		for tag := range allocation.Tags {
			for from := "-"; from != ""; {
				rows, next, err := s.readPage(ctx, listing, tag, from)
				if err != nil {
					yield(allocation.PeriodUse{}, err)
					return
				}
				for _, row := range rows {
					if !yield(row, nil) {
						return
					}
				}
				from = next
			}
		}
	}
}

// readPage returns the rows of an index from a bound on, and the next bound if there is more.
func (s *Syncer) readPage(ctx context.Context, listing allocation.Listing, tag int, from string) (rows []allocation.PeriodUse, next string, err error) {
	const prefixSize, labelAt = 32, 48
	members, err := s.client.ZRangeArgs(ctx, redis.ZRangeArgs{
		Key: s.names.index(tag, listing.Rule), Start: from, Stop: "+", ByLex: true, Count: usagePage,
	}).Result()
	if err != nil {
		return nil, "", err
	}
	var names []string
	for _, m := range members {
		if len(m) < labelAt+idSize {
			continue
		}
		if len(members) == usagePage {
			next = "(" + m[:prefixSize] + "\xff" // so that a member which gains its name comes only once
		}
		row := allocation.PeriodUse{Tier: field[allocation.TierID](m, 0), End: field[allocation.Micros](m, 8) * allocation.Second, Start: field[allocation.Micros](m, 32)}
		if row.ID, row.Name = splitLabel(m[labelAt:]); listing.Selects(row.End, field[allocation.Micros](m, 40)) {
			rows, names = append(rows, row), append(names, string(s.names.appendRecord(nil, allocation.KeyID([]byte(m[16:prefixSize])))))
		}
	}
	records, err := s.readRecords(ctx, names)
	found := rows[:0]
	for i, record := range records {
		if readUse(record, &rows[i]) {
			found = append(found, rows[i])
		}
	}
	return found, next, err
}

// readRecords returns an empty string for a record that does not exist.
func (s *Syncer) readRecords(ctx context.Context, names []string) (records []string, _ error) {
	if len(names) == 0 {
		return nil, nil
	}
	values, err := s.client.MGet(ctx, names...).Result()
	if redis.IsTryAgainError(err) && len(names) > 1 { // the slot is migrating, and one key is always on one server
		for name := range slices.Chunk(names, 1) {
			record, err := s.readRecords(ctx, name)
			if err != nil {
				return nil, err
			}
			records = append(records, record...)
		}
		return records, nil
	}
	for _, value := range values {
		record, _ := value.(string)
		records = append(records, record)
	}
	return records, err
}

const idSize = 16

// A label is a key's ID, and then its name if it may be shown.
func splitLabel(label string) (id [idSize]byte, name string) {
	return [idSize]byte([]byte(label[:idSize])), label[idSize:]
}

// field reads 8 big-endian bytes of a sorted set's member.
func field[T ~int64](member string, at int) T {
	return T(binary.BigEndian.Uint64([]byte(member[at : at+8])))
}

// readUse fills in a row's use and limit from its record, and reports whether that has them.
// The account goes before the tally, since a release without tallies may have charged it.
func readUse(record string, row *allocation.PeriodUse) (found bool) {
	const (
		headerSize, accountSize, logEntrySize, holderSize = 41, 50, 14, 53
		tallyNode, forfeits, levels                       = 1 << 52, 3, 128
	)
	number := func(at, size int) int64 {
		var word [8]byte
		copy(word[:], record[at:at+size])
		return int64(binary.LittleEndian.Uint64(word[:]))
	}
	if len(record) < headerSize {
		return false
	}
	at, open := headerSize, false
	for n := record[1]; n > 0 && at+accountSize <= len(record); n-- {
		if number(at, 7) == int64(row.Tier) && number(at+35, 7) == int64(row.End) {
			row.Limit, row.Used, open = allocation.Tokens(number(at+14, 7)), allocation.Tokens(number(at+21, 7)), true
		}
		at += accountSize + logEntrySize*int(record[at+accountSize-1])
	}
	for ; at+holderSize <= len(record); at += holderSize {
		node, spent := number(at, 7)-tallyNode, allocation.Tokens(number(at+23, 8))
		switch {
		case node>>2 != int64(row.Tier) || number(at+7, 8)/levels != int64(row.End/allocation.Second):
		case node&3 == forfeits && open:
			row.Used = max(row.Used-spent, 0)
		case node&3 != forfeits && !open:
			row.Limit, row.Used, found = allocation.Tokens(number(at+15, 8)), spent, true
		}
	}
	return found || open
}
