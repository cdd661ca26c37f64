// Package trace reads recorded traffic for replay.
//
// Every line below the header becomes a request, is counted in
// [Trace.Skipped], or is blank or a repeat of the header. A file that can be
// read in two ways is refused with the cause and the flag that settles it.
//
// # Fields
//
// Every [Request] has a time, a key and a cost, in 24 bytes. [Trace.Start] is
// the real time of the first. Anything else is a [Field], and is kept only if
// [Options.Want] lists it, since each takes four more bytes a request:
//
//	apiKey := trace.Header("X-Api-Key")
//	t, err := trace.Read(file, trace.Options{Want: []trace.Field{trace.Client, trace.Path, apiKey}})
//	...
//	if !t.Has(apiKey) {
//		return fmt.Errorf("the log has no API keys: name their column with %s", apiKey.Flag())
//	}
//	paths := t.Values(trace.Path)
//	for _, r := range t.Requests {
//		fmt.Println(t.Start.Add(r.At), paths.Of(r), t.Latency(r))
//	}
//
// To want a field that the file lacks is no error. The key is the column that
// --key names, or else the client of a gateway's log, or else [SingleKey].
//
// # Formats
//
// The content decides the format. Any of them may be compressed with gzip or
// zstd, have any line ends, and be UTF-8 or, with a byte order mark, UTF-16.
// [ReadFiles] merges several files, each in its own format.
//
//   - Tables separated by commas, tabs, semicolons or bars. A "sep=" line and
//     up to 50 rows of titles may stand above the header. Totals and footers
//     are skipped rows. A column is chosen by name or by its number from 1, so
//     a table needs no header.
//   - JSON Lines. A nested field is named by its path, as in usage.tokens.
//   - Logs that give their values by position, such as Apache's, Envoy's and
//     HAProxy's. Each is a template in formats.go, which also says where the JSON
//     logs of gateways keep what.
//   - W3C logs, whose "#Fields:" line names the columns.
//   - Any other text log, which [Options.LogFormat] describes in nginx's notation.
//
// A log may stand in up to three wrappers, such as syslog's or a container
// runtime's; wrapper.go lists them. A client is an address without its port.
// Where the choice of the client could be wrong, [Trace.Warnings] says so.
//
// Names match whatever their letter case, spaces, hyphens and underscores.
//
// # Times
//
// A time is a date with a time of day (2024-03-04T10:00:00.25+01:00,
// 4 Mar 2024 10:00, 3/4/24 10:00 AM), one of the two alone, or a number.
//
// A date without an offset counts as UTC, so a change of daylight saving time
// goes unseen. 04.03.2024 has the day first. 04/03/2024 needs --date-order,
// unless another row shows the order or the order changes no interval.
//
// A number takes its unit from --time-unit, from the column's name (time_ms),
// or from being a Unix time between 2001 and 2100 in s, ms, us or ns.
//
// Where a log gives the time of a request's end, its latency is subtracted.
//
// # Costs and keys
//
// A cost is a whole number from 0 to [MaxCost]. Numbers may have a decimal
// comma and separators between thousands. Where 1.000 could be one or a
// thousand, the other numbers decide; failing that, the point is decimal in
// CSV and JSON, and other tables need --decimal.
//
// Keys are trimmed and put in Unicode's composed form; their letter case counts.
//
// # Limits
//
// The requests are held in memory. A log is refused past [MaxLines] lines,
// [MaxLineBytes] in a line, [MaxBytes] once decompressed, or [MaxTextBytes] of
// distinct keys and values. A table's columns are chosen from its first 200 lines
// that are not blank, and a log's from its first 2,000. A quoted cell spans at
// most 100 lines, a row has at most 2,000 columns, and JSON is followed 8 objects
// deep.
package trace
