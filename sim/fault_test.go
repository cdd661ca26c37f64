package sim

import (
	"reflect"
	"strings"
	"testing"
)

func goodFaults() map[string]Fault {
	return map[string]Fault{
		"redis-down@10s-40s":         {Kind: RedisDown, From: 10 * second, To: 40 * second},
		"Redis_Silent : 2, 1 @ 0-1M": {Kind: RedisSilent, To: minute, Nodes: []int{1, 2}},
		"redis-slow=50ms:3@1.5s":     {Kind: RedisSlow, From: 1500 * ms, Latency: 50 * ms, Nodes: []int{3}},
		"crash:1,4-6,5@20s":          {Kind: Crash, From: 20 * second, Nodes: []int{1, 4, 5, 6}},
		"lossy=12.5%@0s-1m":          {Kind: Lossy, To: minute, Loss: 0.125},
	}
}

func TestFaultsParseAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for text, want := range goodFaults() {
		if got, err := ParseFault(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestBadFaultIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"redis-down":         "such as redis-down@10s-40s",
		"flood@1s":           `unknown kind "flood"`,
		"redis-down@10":      `time "10"`,
		"redis-down@9s-3s":   `time "9s-3s"`,
		"redis-down=5@1s":    "takes no amount",
		"redis-slow@1s":      "as in redis-slow=50ms",
		"lossy=0.1@1s":       "want a percentage",
		"lossy=nan%@1s":      "loss in percent is NaN",
		"crash@1s":           "name the nodes",
		"crash:0@1s":         `nodes "0"`,
		"crash:1-9999999@1s": "from 1 to 10000",
		"join:9@1s-2s":       "not a span",
		"redis-wipe:1@1s":    "takes no nodes",
		"redis-rollback@1s":  "snapshot",
	} {
		if _, err := ParseFault(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", text, err, want)
		}
	}
}

func FuzzFaultReadsBackAsPrinted(f *testing.F) {
	for text := range goodFaults() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		fault, err := ParseFault(text)
		if err != nil {
			return
		}
		if again, err := ParseFault(fault.String()); err != nil || again.String() != fault.String() {
			t.Errorf("%q prints as %s, which reads as %s, %v", text, fault, again, err)
		}
	})
}
