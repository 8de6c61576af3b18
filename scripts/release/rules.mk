# What is shipped: see docs/deploy.md.
STATIC := $(BUILD)/static/ncclbpf
TEST_PROGRAMS += $(STATIC)

static: $(STATIC) ## build build/static/ncclbpf, which needs nothing on the node

$(STATIC): $(BUILD)/user/main.o $(BUILD)/scripts/release/static.o $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -static -s -Wl,--gc-sections -o $@ $^ $(LIBS) -llzma -lbz2

# Runs make for aarch64, against Debian's libraries unpacked in the cache.
CROSS_MAKE = root=$$($(PYTHON) scripts/release/debian.py sysroot arm64) && \
	$(MAKE) BUILD=$(BUILD)/aarch64 CC="aarch64-linux-gnu-gcc --sysroot=$$root" \
	AR=aarch64-linux-gnu-ar

static-aarch64: ## cross-build build/aarch64/static/ncclbpf (needs gcc-aarch64-linux-gnu)
	+$(CROSS_MAKE) static

.PHONY: static static-aarch64
