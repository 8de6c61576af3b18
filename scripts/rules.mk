# Set-up, tests and lint. Included last, when every fragment has named its programs.
tracked = $(wildcard $(shell git ls-files -co --exclude-standard $(1)))
C_FILES = $(call tracked,'*.c' '*.h' '*.cu' '*.cpp')
PYTHON_SOURCES = $(call tracked,'scripts/*.py')

setup: ## install what the build and the tests need (Debian 12, as root)
	scripts/setup.sh

test-programs: all $(TEST_PROGRAMS)

test: setup ## run every test (as root)
	$(MAKE) -j$$(nproc) test-programs
	$(MAKE) test-unit
	$(PYTHON) -m pytest

# One stamp a file: a second run checks only what changed.
$(BUILD)/tidy/%.c: %.c .clang-tidy | $(GENERATED)
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(if $(filter %.bpf.c,$<),$(BPF_FLAGS),$(C_FLAGS) $(TIDY_FLAGS))
	@touch $@

tidy: $(addprefix $(BUILD)/tidy/,$(filter %.c,$(C_FILES)))

lint: tidy ## check formatting and run the linters
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(call tracked,'*.sh' '*.bash' .ci/run)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(PYTHON_SOURCES)

format: ## format all sources in place
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff check --quiet --select I --fix .
	$(PYTHON) -m ruff format --quiet .

.PHONY: setup test-programs test tidy lint format
