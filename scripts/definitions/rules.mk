check-counters: DIR ?= tests/fixtures/definitions
check-counters: all ## check the outcome for each ROCm counter file in DIR/shipped and DIR/extra
	PYTHONPATH=scripts $(PYTHON) scripts/definitions/check_folder.py "$(DIR)"

# The fixtures are the fuzzer's seeds.
$(BUILD)/fuzz/seeds/definitions/%: tests/fixtures/definitions/extra/%
	install -D -m 644 $< $@

fuzz-definitions: $(addprefix $(BUILD)/fuzz/seeds/definitions/, \
	$(notdir $(wildcard tests/fixtures/definitions/extra/*)))

.PHONY: check-counters
