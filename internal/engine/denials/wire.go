package denials

import (
	"encoding/binary"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/internal/override"
)

// A report is its version, 1, and then for each batch: the key's ID (16 bytes), the count (4),
// the last denial (8), the length of the rule's name (1) and that name. Numbers are big-endian.
const (
	version                           = 1
	countAt, lastAt, lengthAt, ruleAt = 16, 20, 28, 29
)

// Encode returns the report of some batches.
func Encode(batches []Batch) string {
	report := []byte{version}
	for _, b := range batches {
		report = binary.BigEndian.AppendUint32(append(report, b.ID[:]...), uint32(b.Count))
		report = binary.BigEndian.AppendUint64(report, uint64(b.Last))
		report = append(append(report, byte(len(b.Rule))), b.Rule...)
	}
	return string(report)
}

// Decode returns the batches of a report, as far as it can be read.
func Decode(report string) (batches []Batch) {
	if report == "" || report[0] != version {
		return nil
	}
	for rest := []byte(report[1:]); len(rest) >= ruleAt; {
		end, last := ruleAt+int(rest[lengthAt]), allocation.Micros(binary.BigEndian.Uint64(rest[lastAt:]))
		if end > len(rest) || last < 0 {
			break
		}
		batches = append(batches, Batch{Key{string(rest[ruleAt:end]), override.ID(rest)}, int64(binary.BigEndian.Uint32(rest[countAt:])), last})
		rest = rest[end:]
	}
	return batches
}
