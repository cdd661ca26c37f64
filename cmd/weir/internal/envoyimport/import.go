// Package envoyimport turns the configuration files of envoyproxy/ratelimit into a
// policy that decides as that service does. It refuses what that service refuses, and
// returns a note for each setting that the policy does not keep. docs/envoy.md lists
// the differences that hold for every file.
package envoyimport

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weir/weir/policy"
)

// Options stand for the settings of envoyproxy/ratelimit that change how it reads files.
type Options struct {
	// MergeDomains lets several files have one domain, as MERGE_DOMAIN_CONFIG does.
	MergeDomains bool
}

// A Result is a policy file, and the notes that its header repeats.
type Result struct {
	Policy []byte
	// Notes each read "file:line: message".
	Notes []string
}

// Import converts the files. A fault in one is a [*policy.Error] with its file and line.
func Import(paths []string, options Options) (Result, error) {
	var (
		c       converter
		domains []*domain
	)
	for _, path := range paths {
		d, err := readFile(path, &c.notes)
		if err != nil {
			return Result{}, err
		}
		switch i := slices.IndexFunc(domains, func(earlier *domain) bool { return earlier.name == d.name }); {
		case i < 0:
			domains = append(domains, d)
		case options.MergeDomains:
			domains[i].descriptors = append(domains[i].descriptors, d.descriptors...)
		default:
			return Result{}, d.faultf("the domain %q is also at %s; if the service runs with MERGE_DOMAIN_CONFIG, add --merge-domains", d.name, domains[i].place)
		}
	}
	for _, d := range domains {
		if err := c.addDomain(d); err != nil {
			return Result{}, err
		}
	}
	c.nameRules()
	c.linkReplaces()

	notes := c.notes.inOrder(paths)
	text, err := render(c.rules, notes)
	if err == nil {
		_, err = policy.Parse(text) // it can be too large
	}
	if err != nil {
		return Result{}, fmt.Errorf("the files do not fit in one policy: %w", err)
	}
	return Result{text, notes}, nil
}

func render(rules []*rule, notes []string) ([]byte, error) {
	var out bytes.Buffer
	out.WriteString("# Imported from envoyproxy/ratelimit. Weir's docs/envoy.md explains the fields.\n")
	for _, note := range notes {
		fmt.Fprintf(&out, "# Note: %s\n", note)
	}
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(map[string][]*rule{"rules": rules}), encoder.Close())
	return out.Bytes(), err
}

// A place is a line of a file.
type place struct {
	file string
	line int
}

func (p place) String() string { return fmt.Sprintf("%s:%d", p.file, p.line) }

func (p place) faultf(format string, args ...any) error {
	return &policy.Error{File: p.file, Line: p.line, Message: fmt.Sprintf(format, args...)}
}

type note struct {
	place
	message string
}

type notes []note

func (n *notes) addf(at place, format string, args ...any) {
	*n = append(*n, note{at, fmt.Sprintf(format, args...)})
}

// inOrder returns each note once, however many aliases led to its line.
func (n notes) inOrder(files []string) (lines []string) {
	slices.SortFunc(n, func(a, b note) int {
		return cmp.Or(slices.Index(files, a.file)-slices.Index(files, b.file), a.line-b.line, cmp.Compare(a.message, b.message))
	})
	for _, note := range slices.Compact(n) {
		// A line break in a file's name would end the comment that holds the note.
		lines = append(lines, strings.Join(strings.Fields(note.String()), " ")+": "+note.message)
	}
	return lines
}
