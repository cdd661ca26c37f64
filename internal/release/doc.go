// Package release tests that the working tree keeps its two promises to each released
// commit: a program that follows the release's manual keeps working, and the release's
// nodes and Redis records work beside its own. It also tests that the module installs.
//
// The tests build the release from the repository's history, and treat both versions
// as a user would: through their exported names, commands and listeners. No list of
// released names is kept by hand. Without the history the tests skip, except in CI.
// They take minutes, so "make test-slow" runs them, and "make test" does not.
package release
