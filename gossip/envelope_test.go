package gossip

import (
	"bytes"
	"strings"
	"testing"
)

// Nodes of different releases meet in a rolling deploy, so these must not drift.
func TestWireFormatIsStable(t *testing.T) {
	if got, want := string(envelope{kindPayload, "ab", []byte("hi")}.encode()), "\x01\x01\x02abhi"; got != want {
		t.Errorf("envelope %q, want %q", got, want)
	}
	if got, want := fleetLabel("abc"), "weirba7816bf8f01cfea"; got != want {
		t.Errorf("label %q, want %q", got, want)
	}
}

func TestMalformedEnvelopesAreRefused(t *testing.T) {
	for input, want := range map[string]string{
		"\x01\x01":      "truncated header",
		"\x02\x01\x01a": "unknown version 2",
		"\x01\x00\x01a": "unknown kind 0",
		"\x01\x04\x01a": "unknown kind 4",
		"\x01\x01\x00a": "sender",
		"\x01\x01\x02a": "sender",
		"\x01\x01\x01a" + strings.Repeat("x", MaxPayload+1): "more than 1000 bytes",
	} {
		if _, err := decodeEnvelope([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.10q: got %v, want %q", input, err, want)
		}
	}
}

func FuzzDecodeEnvelope(f *testing.F) {
	f.Add(envelope{kindPayload, "node", []byte("payload")}.encode())
	f.Add(envelope{kindPayload, strings.Repeat("n", maxNameLength), make([]byte, MaxPayload)}.encode())
	f.Add(envelope{kind: kindGoodbye, from: "n"}.encode())
	f.Add([]byte{envelopeVersion, byte(kindPayload), 255})
	f.Fuzz(func(t *testing.T, input []byte) {
		e, err := decodeEnvelope(input)
		if err == nil && (e.from == "" || len(e.payload) > MaxPayload || !bytes.Equal(e.encode(), input)) {
			t.Errorf("%q decoded to %+v", input, e)
		}
	})
}
