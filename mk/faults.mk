# Fault runs, which CONTRIBUTING.md describes. They need Linux, and root for power cuts and a full disk.

FAULTS_DIR := $(CURDIR)/.cache/faults
FUZZTIME   ?= 10s
CUTS       ?= 100
SESSIONS   ?= 20000

# The library that steps Redis's clock: the machine's own, or else Debian's, unpacked under .cache.
LIBFAKETIME ?= $(foreach root,/ $(SERVERS)/faketime/root/,$(root)usr/lib/*/faketime/libfaketimeMT.so.1)

# In a mount namespace of its own, even a run that is killed leaves nothing mounted.
FAULTS = STREAMD_TEST_REDIS=$${STREAMD_TEST_REDIS:-redis-server} $(shell unshare --mount true 2>/dev/null && echo unshare --mount) \
	$(FAULTS_DIR)/faults.test -test.v -test.parallel 16 -test.timeout 0 \
	-streamd $(FAULTS_DIR)/streamd -evidence $(FAULTS_DIR) $(if $(SEED),-seed $(SEED)) -only '$(ONLY)' -on '$(ON)' \
	-faketime "$$(ls $(LIBFAKETIME) 2>/dev/null | head -n 1)"

.PHONY: faults faults-long power-cuts soak over-limit large-results faults-build faketime fuzz

faults: faults-build faketime ## Check the guarantees under faults, for DURATION (20s), from SEED
	$(FAULTS) -duration $(or $(DURATION),20s) -cuts 20 -test.run '^Test(Faults|Damage|PowerCutCatches|PowerCutsIn|FullDisk)'

faults-long: faults-build faketime ## The same for 25 minutes
	$(FAULTS) -duration $(or $(DURATION),25m) -test.run '^Test(Faults|Damage)'

power-cuts: faults-build ## Cut the power under bbolt and under Redis, CUTS (100) times each, and in checkpoints and migration
	$(FAULTS) -duration 1s -cuts $(CUTS) -test.run '^Test(PowerCut|FullDisk)'

soak: faults-build ## Check that nothing grows over SESSIONS (20000) sessions of ten calls each
	$(FAULTS) -duration 1s -sessions $(SESSIONS) -test.run '^TestSoak'
	go test -count 1 ./integration -run '^TestRedisFollowerIdles$$' -idle-pings 5

over-limit: faults-build ## Check that input past each limit is refused in 512 MiB of memory, and that input within them is served in 1 GiB
	$(FAULTS) -duration 1s -test.run '^TestOverLimit'

large-results: faults-build ## Check that 300 results of 10 MiB at once are served in 1 GiB, on each store
	$(FAULTS) -duration 1s -test.run '^TestLargeResults'

faults-build: redis
	go build -o $(FAULTS_DIR)/streamd ./cmd/streamd
	go test -c -o $(FAULTS_DIR)/faults.test ./integration/faults

faketime:
	@ls $(LIBFAKETIME) 2>/dev/null | grep -q . || sh mk/unpack.sh "$(SERVERS)" faketime faketime usr/bin/faketime

fuzz: ## Run every fuzz target for FUZZTIME (10s)
	@set -e; for file in $$(git grep --untracked -l '^func Fuzz' -- '*_test.go'); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z0-9_]*\).*/\1/p' $$file); do \
			echo "== $$target in $$(dirname $$file)"; \
			go test -C $$(dirname $$file) -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) .; \
		done; \
	done

.PHONY: abandoned-sessions
abandoned-sessions: ## Check that 500 abandoned sessions of a stdio server leave no process
	go test -count 1 -v ./integration -run '^TestAbandonedSessions' -abandoned 500
