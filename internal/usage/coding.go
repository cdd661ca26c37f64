package usage

import (
	"compress/gzip"
	"compress/zlib"
	"io"
	"iter"
	"slices"
	"strings"
)

// A decoder opens a compressed stream.
type decoder func(io.Reader) (io.Reader, error)

// decoderOf returns nil for a content coding that a Meter cannot decode.
func decoderOf(coding string) decoder {
	switch coding {
	case "gzip", "x-gzip":
		return func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case "deflate":
		return func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	}
	return nil
}

// ReadableCodings returns an Accept-Encoding without the codings that a Meter cannot
// decode, and whether there were any. A client could otherwise hide its usage by asking
// for one.
func ReadableCodings(acceptEncoding []string) (readable string, narrowed bool) {
	offers := strings.FieldsFunc(strings.Join(acceptEncoding, ","), func(r rune) bool { return r == ',' })
	all := len(offers)
	offers = slices.DeleteFunc(offers, func(offer string) bool {
		coding, _, _ := strings.Cut(strings.ToLower(offer), ";")
		coding = strings.TrimSpace(coding)
		return coding != "identity" && decoderOf(coding) == nil
	})
	if len(offers) == 0 {
		return "identity", all > 0
	}
	return strings.TrimSpace(strings.Join(offers, ",")), len(offers) < all
}

// An inflater decompresses what is written to it. Go's decompressors pull their input,
// so one runs as a coroutine, which pauses when it has used up the latest write.
type inflater struct {
	input  []byte
	resume func() (struct{}, bool)
	pause  func(struct{}) bool
	stop   func()
}

func newInflater(open decoder, plain io.Writer) *inflater {
	f := &inflater{}
	f.resume, f.stop = iter.Pull(func(pause func(struct{}) bool) {
		f.pause = pause
		if r, err := open(f); err == nil {
			_, _ = io.Copy(plain, r) // what came before any damage still counts
		}
	})
	return f
}

func (f *inflater) Write(p []byte) (int, error) {
	f.input = p
	f.resume()
	f.input = nil
	return len(p), nil
}

// Read is for the decompressor.
func (f *inflater) Read(p []byte) (int, error) {
	for len(f.input) == 0 {
		if !f.pause(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(p, f.input)
	f.input = f.input[n:]
	return n, nil
}
