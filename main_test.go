package weir_test

import (
	"flag"
	"log"
	"os"
	"testing"

	"github.com/redis/go-redis/v9/logging"
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(nodeProcessEnv); addr != "" {
		log.Fatal(runNodeProcess(addr))
	}
	logging.Disable() // go-redis would report each failed dial
	// These tests mostly wait, so more run at once than there are cores. A
	// -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
