// Package release tests that today's code keeps its two promises to each released
// commit: a program written against the release keeps working, and the release's
// nodes and Redis records work beside today's.
//
// The tests build the release from the repository's history, and treat both versions
// as a user would: through their exported names, commands and listeners. No list of
// released names is kept by hand. Without the history the tests skip, except in CI.
package release
