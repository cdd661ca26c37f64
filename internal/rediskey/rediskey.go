// Package rediskey names a fleet's keys in Redis. Package syncer describes the names.
package rediskey

import (
	"encoding/base64"
	"fmt"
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
	hashLength      = 22 // of a KeyID in base64
	maxPrefixLength = 64
)

// A Namespace is the prefix, with the format's version, of all of a fleet's Redis keys.
type Namespace string

// NewNamespace refuses a prefix that would upset a hash tag or an ACL.
func NewNamespace(prefix string) (Namespace, error) {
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
	return Namespace(name + ":" + formatVersion + ":"), nil
}

// AppendTag appends the start of every name in a tag.
func (n Namespace) AppendTag(name []byte, tag int) []byte {
	word := hashTags[tag*(tagLength+1):][:tagLength]
	return append(append(append(append(name, n...), '{'), word...), "}:"...)
}

// AppendRecord appends the name of a key's record.
func (n Namespace) AppendRecord(name []byte, key allocation.KeyID) []byte {
	return base64.RawURLEncoding.AppendEncode(n.AppendTag(name, key.Tag()), key[:])
}

// RecordLength returns the length of such a name.
func (n Namespace) RecordLength() int { return len(n) + len("{}:") + tagLength + hashLength }

// Roster returns the name of the list of live nodes.
func (n Namespace) Roster() string { return string(n.AppendTag(nil, 0)) + "fleet" }
