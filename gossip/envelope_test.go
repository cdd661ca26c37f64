package gossip

import (
	"bytes"
	"strings"
	"testing"
)

// Nodes of different releases meet in a rolling deploy, so these must not drift.
func TestWireFormatIsStable(t *testing.T) {
	if got, want := string(envelope{kindPayload, "ab", []byte("hi")}.appendTo(nil)), "\x01\x01\x02abhi"; got != want {
		t.Errorf("envelope %q, want %q", got, want)
	}
	last := fragmentOf(7, []byte(strings.Repeat("x", 1000)+"hi"), 1).appendTo(nil)
	if got, want := string(envelope{kindFragment, "ab", last}.appendTo(nil)), "\x01\x04\x02ab\x00\x00\x00\x07\x00\x00\x03\xea\x00\x01hi"; got != want {
		t.Errorf("fragment %q, want %q", got, want)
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
		"\x01\x05\x01a": "unknown kind 5",
		"\x01\x01\x00a": "sender",
		"\x01\x01\x02a": "sender",
		"\x01\x01\x01a" + strings.Repeat("x", packetPayload+1): "more than 1000 bytes",
	} {
		if _, err := decodeEnvelope([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.10q: got %v, want %q", input, err, want)
		}
	}
}

func FuzzDecodeEnvelope(f *testing.F) {
	f.Add(envelope{kindPayload, "node", []byte("payload")}.appendTo(nil))
	f.Add(envelope{kindPayload, strings.Repeat("n", maxNameLength), make([]byte, packetPayload)}.appendTo(nil))
	f.Add(envelope{kind: kindGoodbye, from: "n"}.appendTo(nil))
	f.Add([]byte{envelopeVersion, byte(kindPayload), 255})
	f.Fuzz(func(t *testing.T, input []byte) {
		e, err := decodeEnvelope(input)
		if err == nil && (e.from == "" || e.kind != kindFragment && len(e.payload) > packetPayload || !bytes.Equal(e.appendTo(nil), input)) {
			t.Errorf("%q decoded to %+v", input, e)
		}
	})
}
