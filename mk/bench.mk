# Options go in BENCH, as in: make bench BENCH='-run replay -reps 9'

BENCH_BIN    := $(CURDIR)/.cache/bin
NATS_VERSION := v2.15.3
NATS_SERVER  ?= $(BENCH_BIN)/nats-$(NATS_VERSION)/nats-server
BENCH        ?= -chart docs/performance.svg

.PHONY: bench
bench: build redis $(NATS_SERVER) ## Measure streamd beside Redis and NATS JetStream
	go build -C bench -o $(BENCH_BIN)/bench .
	$(BENCH_BIN)/bench -streamd bin/streamd -nats $(NATS_SERVER) $(BENCH)

$(BENCH_BIN)/nats-$(NATS_VERSION)/nats-server:
	GOBIN=$(@D) go install github.com/nats-io/nats-server/v2@$(NATS_VERSION)
