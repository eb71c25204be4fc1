# Tests against MCP clients, servers and a conformance suite that others wrote. They need Node 22.

NODE_DIR := $(CURDIR)/.cache/node
NODE_OK  := node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null

interop interop-deps: export PATH := $(NODE_DIR)/bin:$(PATH)

.PHONY: interop interop-deps
# The tests mostly wait, so more of them run at once than there are cores.
interop: interop-deps ## Test against the official clients, servers and conformance suite
	go test -tags interop -count 1 -parallel 5 -timeout 10m ./interop $(INTEROP_FLAGS)

interop-deps:
	@$(NODE_OK) || { \
		command -v micromamba >/dev/null || { echo "Put Node 22 or later on PATH, or install micromamba to have it fetched." >&2; exit 1; }; \
		rm -rf "$(NODE_DIR)" && micromamba create -q -y -p "$(NODE_DIR)" --override-channels -c conda-forge nodejs=22; }
	@cd interop && { cmp -s package-lock.json node_modules/.installed || { npm ci && cp package-lock.json node_modules/.installed; }; }
