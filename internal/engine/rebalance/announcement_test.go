package rebalance

import (
	"encoding/hex"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/weir/weir/allocation"
	"github.com/weir/weir/gossip"
)

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func sampleAnnouncement() announcement {
	return announcement{seq: 7, base: 0.125, stakes: []stake{{key: allocation.KeyID{0xab}, demand: 2700, share: 0.75, unspent: 1, busy: true}}}
}

// Nodes of every later release must go on reading this.
func TestVersion1AnnouncementsStayReadable(t *testing.T) {
	wire := "01" + "0000000000000007" + "3e000000" + "ab" + strings.Repeat("00", 15) + "4528c000" + "3f400000" + "ff01"
	want := sampleAnnouncement()
	equal(t, "encoding", hex.EncodeToString(want.encode()), wire)
	raw, _ := hex.DecodeString(wire)
	if got, err := decodeAnnouncement(raw); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
	full := announcement{stakes: make([]stake, maxStakes)}
	equal(t, "the largest fits a packet", len(full.encode()) <= gossip.MaxPayload, true)
}

func TestMalformedAnnouncementsAreRefused(t *testing.T) {
	spoil := func(change func(*announcement)) []byte {
		a := sampleAnnouncement()
		change(&a)
		return a.encode()
	}
	good := spoil(func(*announcement) {})
	for name, raw := range map[string][]byte{
		"empty":           nil,
		"cut short":       good[:len(good)-1],
		"a later version": append([]byte{2}, good[1:]...),
		"too many stakes": spoil(func(a *announcement) { a.stakes = make([]stake, maxStakes+1) }),
		"base over 1":     spoil(func(a *announcement) { a.base = 2 }),
		"negative share":  spoil(func(a *announcement) { a.stakes[0].share = -1 }),
		"NaN demand":      spoil(func(a *announcement) { a.stakes[0].demand = math.NaN() }),
		"infinite demand": spoil(func(a *announcement) { a.stakes[0].demand = math.Inf(1) }),
	} {
		if _, err := decodeAnnouncement(raw); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}
