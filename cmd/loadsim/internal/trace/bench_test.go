package trace

import (
	"fmt"
	"strings"
	"testing"
)

func BenchmarkRead(b *testing.B) {
	const rows, clients = 200_000, 50_000
	for name, row := range map[string]string{
		"access log": `%[3]s - - [14/Mar/2026:10:%02[1]d:%02[2]d +0000] "GET /v1/items?page=2 HTTP/1.1" 200 512 "-" "curl/8.5.0"`,
		"CSV":        `2026-03-14T10:%02d:%02d.25Z,%s`,
		"JSON":       `{"start_time":"2026-03-14T10:%02d:%02d.25Z","downstream_remote_address":"%s:443","path":"/v1/items"}`,
	} {
		var file strings.Builder
		for i := range rows {
			client := i * 7919 % clients
			fmt.Fprintf(&file, row+"\n", i/6000, i/100%60, fmt.Sprintf("10.0.%d.%d", client/256, client%256))
		}
		opts := Options{Key: map[string]string{"CSV": "2"}[name]}
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(file.Len()))
			for b.Loop() {
				if tr, err := Read(strings.NewReader(file.String()), opts); err != nil || len(tr.Keys) != clients {
					b.Fatal(err)
				}
			}
		})
	}
}
