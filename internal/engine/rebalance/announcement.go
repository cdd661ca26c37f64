package rebalance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weir/weir/allocation"
)

// An announcement is what a cut-off node tells its peers each tick. Version 1,
// big-endian:
//
//	version (1 byte), seq (8), base (float32), then up to maxStakes of:
//	key (16), demand (float32), share (float32), unspent (1, in 255ths), busy (1)
type announcement struct {
	seq uint64
	// base is the node's even share. Zero says that it has Redis again.
	base   fraction
	stakes []stake
}

// A stake is a node's interest in one key.
type stake struct {
	key     allocation.KeyID
	demand  float64 // tokens a second
	share   fraction
	unspent fraction
	busy    bool
}

const (
	announcementVersion = 1
	headerSize          = 13
	stakeSize           = 26
	maxStakes           = 32 // keeps a message within one packet
)

func (a *announcement) encode() []byte {
	out := make([]byte, 0, headerSize+stakeSize*len(a.stakes))
	out = binary.BigEndian.AppendUint64(append(out, announcementVersion), a.seq)
	out = appendFloat(out, float64(a.base))
	for _, s := range a.stakes {
		out = appendFloat(appendFloat(append(out, s.key[:]...), s.demand), float64(s.share))
		var busy byte
		if s.busy {
			busy = 1
		}
		out = append(out, byte(s.unspent*math.MaxUint8), busy)
	}
	return out
}

func appendFloat(out []byte, f float64) []byte {
	return binary.BigEndian.AppendUint32(out, math.Float32bits(float32(f)))
}

func readFloat(in []byte) float64 { return float64(math.Float32frombits(binary.BigEndian.Uint32(in))) }

func decodeAnnouncement(in []byte) (announcement, error) {
	switch stakes := len(in) - headerSize; {
	case len(in) > 0 && in[0] != announcementVersion:
		return announcement{}, fmt.Errorf("announcement of version %d, want %d", in[0], announcementVersion)
	case stakes < 0 || stakes%stakeSize != 0 || stakes > maxStakes*stakeSize:
		return announcement{}, fmt.Errorf("announcement of %d bytes", len(in))
	}
	a := announcement{seq: binary.BigEndian.Uint64(in[1:]), base: fraction(readFloat(in[9:]))}
	valid := a.base >= 0 && a.base <= 1 // and so no NaN
	for in = in[headerSize:]; len(in) > 0; in = in[stakeSize:] {
		s := stake{
			key: allocation.KeyID(in), demand: readFloat(in[16:]), share: fraction(readFloat(in[20:])),
			unspent: fraction(in[24]) / math.MaxUint8, busy: in[25] != 0,
		}
		valid = valid && s.demand >= 0 && s.demand <= math.MaxFloat32 && s.share >= 0 && s.share <= 1
		a.stakes = append(a.stakes, s)
	}
	if !valid {
		return announcement{}, errors.New("announcement with a number out of range")
	}
	return a, nil
}
