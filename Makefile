PKGS ?= ./...

LINT_VERSION := 2.12.2
LINT_DIR := $(CURDIR)/.tools/golangci-lint-$(LINT_VERSION)
LINT := $(LINT_DIR)/bin/golangci-lint
# The linter's cache names files by their path, so two checkouts cannot share one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.tools/lint-cache

# The oldest and the newest Redis that Weir supports.
REDIS_VERSIONS := 6.2.6 8.8.0
REDIS_SERVERS := $(REDIS_VERSIONS:%=.tools/redis-%/bin/redis-server)
VERSION_TESTS := Script|ACL|Version1|CannotWrite|Refusals|Sharded|IdleTLS|FollowsASentinel|EveryNotice|OverridesHold|BanIsCounted|ResetOfOneTier

# Debian has no Traefik, so its example is tested with one from conda-forge.
TRAEFIK_VERSION := 3.7.1
TRAEFIK_DIR := $(CURDIR)/.tools/traefik-$(TRAEFIK_VERSION)
export PATH := $(PATH):$(TRAEFIK_DIR)/bin

# These take minutes, so "make test" leaves them to "make test-slow" unless PKGS names them.
# They build every release, install the commands as a user does, and search a model with Spin.
SLOW := ./internal/release ./allocation/model

# Simulations are long and nearly single-threaded: the race detector would mostly slow them.
# loadsim's package live runs real nodes, and so is not among them.
SIMULATIONS := /weir/(sim(/|$$)|cmd/loadsim($$|/internal/(figures|replay|report|trace|tuning)))

.PHONY: figures bench test-bench test test-slow lint lint-bench tools redis

# Runs the tests of PKGS. TESTFLAGS go to go test. Vetting is left to "make lint", which does all of it.
test: redis
	@all=$$(go list $(PKGS)) || exit; \
	[ "$(PKGS)" != ./... ] || all=$$(echo "$$all" | grep -Fxv "$$(go list $(SLOW))"); \
	raced=$$(echo "$$all" | grep -Ev '$(SIMULATIONS)'); \
	plain=$$(echo "$$all" | grep -E '$(SIMULATIONS)'); \
	status=0; \
	[ -z "$$raced" ] || go test -race -count=1 -vet=off -timeout 30m $(TESTFLAGS) $$raced || status=1; \
	[ -z "$$plain" ] || go test -count=1 -vet=off -timeout 30m $(TESTFLAGS) $$plain || status=1; \
	exit $$status

# Runs what "make test" leaves out: the tests of SLOW, and the race detector on the commands
# of loadsim that play several runs at once. The tests of SLOW only drive other programs.
test-slow: redis
	go test -count=1 -timeout 20m $(TESTFLAGS) $(SLOW)
	go test -race -count=1 $(TESTFLAGS) -run 'Sweep|Tune|Chaos|Live' ./cmd/loadsim

.PHONY: test-redis-versions redis-versions

# Runs the tests that depend on Redis's version against each of REDIS_VERSIONS.
# They are built as for "make test", so that nothing is compiled twice.
test-redis-versions: redis-versions
	@for server in $(REDIS_SERVERS); do \
		[ -x $$server ] || { echo "SKIP: the tests on $$server, which only micromamba can install"; continue; }; \
		$$server --version; \
		export WEIR_TEST_REDIS="$(CURDIR)/$$server"; \
		go test -race -count=1 $(TESTFLAGS) -run '$(VERSION_TESTS)' ./internal/fleettest ./internal/notices || exit; \
		go test -race -count=1 $(TESTFLAGS) -run '$(VERSION_TESTS)' ./syncer -twin.seeds=30 || exit; \
	done

redis-versions: $(if $(shell command -v micromamba),$(REDIS_SERVERS))

.tools/redis-%/bin/redis-server:
	micromamba create -q -y -p "$(CURDIR)/.tools/redis-$*" -c conda-forge redis-server=$*

# Lints and vets PKGS, tests included.
lint: tools
	"$(LINT)" run $(PKGS)
	go vet $(PKGS)

# The benchmarks are a module of their own.
lint-bench: tools
	cd bench && "$(LINT)" run ./... && go vet ./...

.PHONY: test-recipes lint-recipes traefik

# So are the recipes, which import web frameworks. The tag spares compiling a codec of gin's.
test-recipes:
	cd examples/recipes && go test -count=1 -tags nomsgpack $(TESTFLAGS) .

lint-recipes: tools
	cd examples/recipes && "$(LINT)" run --build-tags nomsgpack . && go vet -tags nomsgpack .

traefik:
	@[ -x "$(TRAEFIK_DIR)/bin/traefik" ] || ! command -v micromamba >/dev/null || \
		micromamba create -q -y -p "$(TRAEFIK_DIR)" -c conda-forge traefik=$(TRAEFIK_VERSION)

# Measures Weir beside its peers, in about twenty minutes. BENCHFLAGS=--help lists the choices.
bench:
	@sh .ci/install redis-server wrk nginx haproxy >&2
	@cd bench && go run . $(BENCHFLAGS)

# Prints the simulated tables of docs/accuracy.md. FIGUREFLAGS=--help lists the choices.
figures:
	@go run ./cmd/loadsim/internal/figures $(FIGUREFLAGS)

# Checks that the benchmarks run, and measure what they say.
test-bench:
	@sh .ci/install redis-server wrk
	cd bench && go test -count=1 $(TESTFLAGS) .

redis:
	@[ -n "$$WEIR_TEST_REDIS" ] || sh .ci/install redis-server

# A prebuilt linter takes seconds to fetch; building it takes minutes.
tools:
	@[ -x "$(LINT)" ] || { \
		echo "Installing golangci-lint $(LINT_VERSION) into .tools"; \
		{ command -v micromamba >/dev/null && \
			micromamba create -q -y -p "$(LINT_DIR)" -c conda-forge golangci-lint=$(LINT_VERSION); } || \
		GOBIN="$(LINT_DIR)/bin" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); }
