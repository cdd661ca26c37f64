package fleettest

import (
	"log"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	if addr := os.Getenv(nodeProcessEnv); addr != "" {
		log.Fatal(runNodeProcess(addr))
	}
	Main(m)
}
