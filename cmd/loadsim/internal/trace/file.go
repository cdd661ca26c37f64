package trace

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A File is a log, or one of the parts into which rotation has cut it.
type File struct {
	Name string // for messages
	// Content is plain, gzip or zstd. If it is an io.ReaderAt too, a plain file that is too
	// large is refused before it is parsed.
	Content io.Reader
}

// explain names the file in an error.
func (f File) explain(err error) error {
	if f.Name == "" {
		return err
	}
	return fmt.Errorf("%s: %w", f.Name, err)
}

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
	// pzstdMagic starts the index that parallel zstd writes before each frame.
	pzstdMagic = "\x50\x2a\x4d\x18"
)

// containers are refused by name, since the lines that show through some would pass for a log.
var containers = []struct {
	offset              int
	magic, what, remedy string
}{
	{257, "ustar\x00", "a tar archive", "unpack it with tar -xf, and name the files in it"},
	{257, "ustar  \x00", "a tar archive", "unpack it with tar -xf, and name the files in it"},
	{0, "PK\x03\x04", "a zip archive or a workbook", "unpack an archive with unzip, or save a workbook as CSV"},
	{0, "\xfd7zXZ\x00", "compressed with xz", "unpack it with xz -dk"},
	{4, "1AY&SY", "compressed with bzip2", "unpack it with bzip2 -dk"},
}

// openText returns a file's text in UTF-8, and whether the file is compressed.
func openText(file io.Reader) (text io.Reader, compressed bool, err error) {
	content, compressed, err := decompress(bufio.NewReaderSize(file, readBytes))
	if err != nil {
		return nil, false, fmt.Errorf("cannot read the file: %w", err)
	}
	buffered := bufio.NewReaderSize(content, readBytes)
	head, err := buffered.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, false, fmt.Errorf("cannot read the file: %w", err)
	}
	for _, c := range containers {
		if bytes.HasPrefix(head[min(c.offset, len(head)):], []byte(c.magic)) {
			return nil, false, fmt.Errorf("the file is not text, but %s: %s", c.what, c.remedy)
		}
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop)), compressed, nil
}

func decompress(file *bufio.Reader) (content io.Reader, compressed bool, err error) {
	head, err := file.Peek(len(zstdMagic))
	switch magic := string(head); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, false, err
	case strings.HasPrefix(magic, gzipMagic):
		content, err = gzip.NewReader(file)
	case magic == zstdMagic || magic == pzstdMagic:
		content, err = zstd.NewReader(file, zstd.WithDecoderConcurrency(1)) // so it has no goroutine to close
	default:
		return file, false, nil
	}
	return content, true, err
}

// measure counts the lines of each file, so that a log that is too large is refused before
// it is parsed. It moves no reader. A compressed file or a pipe counts as empty, since its
// size shows only as it is read.
func measure(files []File, bounds limits) (sizes []int, total int, err error) {
	most := bounds.lines + len(files)*sampleLines // each file may have titles and a header
	sizes = make([]int, len(files))
	for i, f := range files {
		file, ok := f.Content.(io.ReaderAt)
		if !ok {
			continue
		}
		if n, _ := file.ReadAt(make([]byte, 1), bounds.bytes); n > 0 {
			return nil, 0, f.explain(bounds.tooManyBytes())
		}
		// The parser will meet any failure again, and report it.
		if text, compressed, err := openText(io.NewSectionReader(file, 0, bounds.bytes)); err == nil && !compressed {
			sizes[i] = countLines(text, most-total)
		}
		if total += sizes[i]; total > most {
			return nil, 0, f.explain(bounds.tooManyLines())
		}
	}
	return sizes, total, nil
}

// countLines stops once it has passed most.
func countLines(text io.Reader, most int) (n int) {
	buffer := make([]byte, readBytes)
	for err := error(nil); err == nil && n <= most; {
		var size int
		size, err = text.Read(buffer)
		n += bytes.Count(buffer[:size], []byte{'\n'})
	}
	return n
}
