# The product under the sanitizers, for tests/e2e/test_sanitized.py. Both builds abort when a call
# that can block is made under the tracer's lock (see may_block() in user/base/base.h).
TEST_PROGRAMS += $(BUILD)/asan/ncclbpf $(BUILD)/tsan/ncclbpf
TSAN_FLAGS := -O1 -g -fsanitize=thread -DCHECK_BLOCKING

# ASan and UBSan, from the fuzzers' objects.
$(BUILD)/asan/ncclbpf: $(addprefix $(BUILD)/fuzz/,user/main.o tests/sanitized/asan_fork.o) \
		$(OBJECTS:$(BUILD)/%=$(BUILD)/fuzz/%)
	@mkdir -p $(@D)
	$(CLANG) $(FUZZ_FLAGS) -o $@ $^ $(LIBS)

$(BUILD)/tsan/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CLANG) $(C_FLAGS) $(TSAN_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/tsan/user/%.o: user/%.cc
	@mkdir -p $(@D)
	$(CLANG) $(CXX_FLAGS) $(TSAN_FLAGS) -MD -MP -c -o $@ $<

$(BUILD)/tsan/ncclbpf: $(BUILD)/tsan/user/main.o $(OBJECTS:$(BUILD)/%=$(BUILD)/tsan/%)
	$(CLANG) $(TSAN_FLAGS) -o $@ $^ $(LIBS)
