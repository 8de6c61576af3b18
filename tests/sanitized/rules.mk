# The product under the sanitizers, for tests/e2e/test_sanitized.py. Both builds abort when a call
# that can block is made under the tracer's lock (see may_block() in user/base/base.h).
TEST_PROGRAMS += $(BUILD)/asan/ncclbpf $(BUILD)/tsan/ncclbpf
TSAN_FLAGS := -O1 -g -fsanitize=thread -DCHECK_BLOCKING

# ASan and UBSan, from the fuzzers' objects.
$(BUILD)/asan/ncclbpf: $(patsubst %.c,$(BUILD)/fuzz/%.o,user/main.c tests/sanitized/asan_fork.c $(SOURCES))
	@mkdir -p $(@D)
	$(CLANG) $(FUZZ_FLAGS) -o $@ $^ $(LIBS)

$(BUILD)/tsan/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CLANG) $(C_FLAGS) $(TSAN_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/tsan/ncclbpf: $(patsubst %.c,$(BUILD)/tsan/%.o,user/main.c $(SOURCES))
	$(CLANG) $(TSAN_FLAGS) -o $@ $^ $(LIBS)
