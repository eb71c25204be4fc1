# Options go in BENCH, as in: make bench BENCH='-run replay -reps 9'

NATS_VERSION := v2.15.3
NATS_SERVER  ?= $(TOOLS)/nats-$(NATS_VERSION)/nats-server
BENCH        ?= -chart docs/performance.svg

.PHONY: bench
bench: build redis $(NATS_SERVER) ## Measure streamd beside Redis and NATS JetStream
	go build -C bench -o $(TOOLS)/bench .
	$(TOOLS)/bench -streamd bin/streamd -nats $(NATS_SERVER) $(BENCH)

$(TOOLS)/nats-$(NATS_VERSION)/nats-server:
	GOBIN=$(@D) go install github.com/nats-io/nats-server/v2@$(NATS_VERSION)
