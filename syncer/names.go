package syncer

import (
	"encoding/base64"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/allocation"
)

// hashTags has a word for each tag. Word i hashes to Cluster slot 128·i + 64, so
// any even division of the slots into ranges divides the tags evenly too.
const hashTags = "" +
	"atB dqe aWV dRq avb dsE aUv dPQ jIy fUg bcu dV1 bBA fWG aQ6 eD0 " +
	"dhn amI dKz hWd djN aoi dIZ hUD fLl bYj fox jsf fNL cKk fmX jqF " +
	"h8q epF aFT dCs inx dbG aDt dAS bQc fDe brw dG3 bSC fFE bpW eU2 " +
	"dyl a8C dZx hFf ekm hgR dXX c95 gMO bHh nwb jbd gOo bJH eL9 kpe " +
	"aVF dSa auR dpu aTf dQA awr drU bbe fwc bAq dt5 cpd fuC as2 ef4 " +
	"dJj aOM mpG alY dHJ aMm lbF any fnh ckO nDd bXz flH byN nFD aj9 " +
	"aGD dBc adP daw aEd ePb afp dcW bsg ffa bPs de7 bqG fdA ab0 ew6 " +
	"eKI hGv lqd a9S dYH hEV lsD hfB goK bjl d84 bIx f9B bhL nWF bKX "

const (
	formatVersion   = "v1"
	tagLength       = 3
	maxPrefixLength = 64
)

// A namespace is the prefix, with the format's version, of all of a fleet's Redis keys.
type namespace string

// newNamespace refuses a prefix that would upset a hash tag or an ACL.
func newNamespace(prefix string) (namespace, error) {
	name := strings.TrimSuffix(prefix, ":")
	// Braces would replace the hash tag, and the rest would confuse an ACL's pattern.
	odd := func(r rune) bool {
		return r == ' ' || r == utf8.RuneError || !unicode.IsPrint(r) || strings.ContainsRune(`{}*?[]\`, r)
	}
	switch {
	case name == "" || len(name) > maxPrefixLength:
		return "", fmt.Errorf("the Redis key prefix has %d bytes; it needs from 1 to %d", len(name), maxPrefixLength)
	case strings.ContainsFunc(name, odd):
		return "", fmt.Errorf(`the Redis key prefix %q must be printable, with no space and none of {}*?[]\`, prefix)
	}
	return namespace(name + ":" + formatVersion + ":"), nil
}

// appendTag appends the start of every name in a tag.
func (n namespace) appendTag(name []byte, tag int) []byte {
	word := "control"
	if tag != allocation.ControlTag {
		word = hashTags[tag*(tagLength+1):][:tagLength]
	}
	return append(append(append(append(name, n...), '{'), word...), "}:"...)
}

func (n namespace) appendRecord(name []byte, key allocation.KeyID) []byte {
	return base64.RawURLEncoding.AppendEncode(n.appendTag(name, key.Tag()), key[:])
}

func (n namespace) appendJournal(name []byte, j *allocation.Journal) []byte {
	return append(n.appendTag(name, j.Tag), j.Name...)
}

func (n namespace) roster() string { return string(n.appendTag(nil, 0)) + "fleet" }

func (n namespace) index(tag int, rule string) string {
	return string(n.appendTag(nil, tag)) + "usage:" + rule
}

func (n namespace) queue(tag int) string { return string(n.appendTag(nil, tag)) + "thresholds" }

// meterKeys are the indexes and queues to which a call's syncs may add.
type meterKeys struct {
	names []string
	first int // the place of names[0] in the script's KEYS, which count from 1
}

// place returns where a name is in KEYS, or 0.
func (m *meterKeys) place(name string) int {
	if i := slices.Index(m.names, name); i >= 0 {
		return m.first + i
	}
	return 0
}

func (n namespace) meterKeysOf(b *allocation.Batch, c *call) meterKeys {
	keys := meterKeys{first: 1 + c.count(syncPart) + c.count(slotPart) + 2*c.count(journalPart) + int(min(c.receipt(b), 1))}
	add := func(name string) {
		if keys.place(name) == 0 {
			keys.names = append(keys.names, name)
		}
	}
	for i := range c.indexes(syncPart) {
		if s := &b.Syncs[i]; s.Meter != nil && !c.alone {
			if add(n.index(s.Key.Tag(), s.Meter.Rule)); len(s.Meter.Levels) > 0 {
				add(n.queue(s.Key.Tag()))
			}
		}
	}
	return keys
}

// keysOf yields the names that a call touches, in the order in which the script expects them.
func (n namespace) keysOf(b *allocation.Batch, c *call) iter.Seq[string] {
	return func(yield func(string) bool) {
		var scratch [128]byte
		name := scratch[:0]
		for _, p := range c.parts {
			switch p.kind {
			case syncPart:
				name = n.appendRecord(name[:0], b.Syncs[p.index].Key)
			case slotPart:
				name = append(n.appendRecord(name[:0], b.Slots[p.index].Key), ":slots"...)
			case journalPart:
				name = append(n.appendJournal(name[:0], &b.Journals[p.index].Journal), ":version"...)
			default:
				continue
			}
			if !yield(string(name)) {
				return
			}
		}
		if c.receipt(b) != 0 && !yield(string(strconv.AppendInt(append(n.appendTag(name[:0], c.tag), "receipts:"...), int64(b.Node), 36))) {
			return
		}
		for i := range c.indexes(journalPart) {
			if !yield(string(n.appendJournal(name[:0], &b.Journals[i].Journal))) {
				return
			}
		}
		for _, name := range c.meters.names {
			if !yield(name) {
				return
			}
		}
		if c.count(heartbeatPart) > 0 {
			yield(n.roster())
		}
	}
}
