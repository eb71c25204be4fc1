# The tests need redis-server. Where there is none, unpack Debian's under .cache, which needs no root.

REDIS_DIR := $(CURDIR)/.cache/redis
export PATH := $(PATH):$(REDIS_DIR)/bin

.PHONY: redis
redis:
	@command -v redis-server >/dev/null || sh mk/redis.sh "$(REDIS_DIR)"
