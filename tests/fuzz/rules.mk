# Each fuzz_NAME.c is a libFuzzer target, linked against the product built with ASan and UBSan.
FUZZERS := $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 10
FUZZ_FLAGS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all -DCHECK_BLOCKING

$(BUILD)/fuzz/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CLANG) $(C_FLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MD -MP -c -o $@ $<

# The programs are linked as C, and so lack what two of the checks of C++ need.
$(BUILD)/fuzz/user/%.o: user/%.cc
	@mkdir -p $(@D)
	$(CLANG) $(CXX_FLAGS) $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -fno-sanitize=function,vptr \
		-MD -MP -c -o $@ $<

$(BUILD)/fuzz/core.a: $(OBJECTS:$(BUILD)/%=$(BUILD)/fuzz/%)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/fuzz/fuzz_%: $(BUILD)/fuzz/tests/fuzz/fuzz_%.o $(BUILD)/fuzz/core.a
	$(CLANG) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

# Seeds are committed under tests/fuzz/seeds/NAME or made under $(BUILD)/fuzz/seeds/NAME.
$(addprefix fuzz-,$(FUZZERS)): fuzz-%: $(BUILD)/fuzz/fuzz_%
	@mkdir -p $(BUILD)/fuzz/corpus/$* $(BUILD)/fuzz/seeds/$*
	$< -seed=1 -max_total_time=$(FUZZ_SECONDS) -verbosity=0 -print_final_stats=1 -close_fd_mask=3 \
		-artifact_prefix=$(BUILD)/fuzz/$*- $(BUILD)/fuzz/corpus/$* $(BUILD)/fuzz/seeds/$* \
		$(wildcard tests/fuzz/seeds/$*)

# Without the counters, which report skips, so that changes fall on what it reads.
$(BUILD)/fuzz/seeds/report/%: tests/formats/summary-1.jsonl
	@mkdir -p $(@D)
	grep -E '"host":"($(subst -,|,$*))","run"' $< > $@

# Twice, as the first half of an input is its baseline.
$(BUILD)/fuzz/seeds/report/steps: tests/formats/summary-1-steps.jsonl
	@mkdir -p $(@D)
	cat $< $< > $@

fuzz-report: $(addprefix $(BUILD)/fuzz/seeds/report/,n1-n2 n2 n3 steps)

$(BUILD)/fuzz/seeds/snapshot/%: tests/formats/%
	install -D -m 644 $< $@

$(BUILD)/fuzz/seeds/snapshot/%: tests/fixtures/life/%
	install -D -m 644 $< $@

fuzz-snapshot: $(addprefix $(BUILD)/fuzz/seeds/snapshot/,firewall.jsonl joins-alone.jsonl \
	shrink-all-but-one.jsonl destroy-one.jsonl buffer-size.jsonl send-ring.jsonl)
fuzz-snapshot: $(addprefix $(BUILD)/fuzz/seeds/snapshot/,snapshot-1.jsonl incident-1.jsonl)

fuzz: $(addprefix fuzz-,$(FUZZERS)) ## fuzz every parser for FUZZ_SECONDS (10) each

.PHONY: fuzz $(addprefix fuzz-,$(FUZZERS))
