// Package report shows the results of loadsim: as text, JSON, CSV, a page or a chart.
//
// Text that comes from a trace stays text in every form. A page is one file, runs no
// script, fetches nothing, and hides keys other than addresses.
// The names in JSON and CSV are kept for ever; the wording
// and layout of the other forms are not.
package report
