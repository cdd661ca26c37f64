package policy

import (
	"bytes"
	"context"
	"fmt"
	"time"
)

const (
	watchInterval = 250 * time.Millisecond
	// settledReads is how many reads in a row must agree before they are
	// believed: the first half of a file can be a valid policy.
	settledReads = 3
)

// Watch follows the file at path until ctx ends, and only then returns. It
// calls onChange, on the calling goroutine:
//
//   - with the new policy, when the file's meaning differs from the last one
//     delivered. At first that is current, so an edit between [Load] and Watch
//     is not missed; a nil current has the file delivered as it stands;
//   - with an error, once for each bad state of the file. The caller should
//     keep the policy that it has;
//   - with the policy, changed or not, when the file is good again.
//
// Watch reads the path four times a second rather than subscribe to events, so
// renames, symlink swaps and network file systems all behave alike. It believes
// content that has stood for half a second. A writer that may stall for longer
// should write another file and rename it.
func Watch(ctx context.Context, path string, current *Policy, onChange func(*Policy, error)) {
	var delivered string // the hash of the caller's policy; empty after an error
	if current != nil {
		delivered = current.Hash()
	}
	var file fileState
	for ctx.Err() == nil {
		if file.settles(readFile(path)) {
			if p, err := file.policy(path); err != nil {
				delivered = ""
				onChange(nil, err)
			} else if hash := p.Hash(); hash != delivered {
				delivered = hash
				onChange(p, nil)
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(watchInterval):
		}
	}
}

// A fileState is the outcome of the latest read, and how many reads gave it.
type fileState struct {
	data  []byte
	err   error
	reads int
}

// settles records a read, and reports true once for each lasting outcome.
func (f *fileState) settles(data []byte, err error) bool {
	if !bytes.Equal(data, f.data) || fmt.Sprint(err) != fmt.Sprint(f.err) {
		*f = fileState{data: data, err: err}
	}
	f.reads++
	return f.reads == settledReads
}

func (f *fileState) policy(path string) (*Policy, error) {
	if f.err != nil {
		return nil, f.err
	}
	return parseFile(path, f.data)
}
