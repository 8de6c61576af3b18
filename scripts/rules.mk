# Set-up, tests and lint. Included last, when every fragment has named its programs.
ALL_FILES := $(shell find bpf scripts tests user vmlinux -type f)
C_FILES := $(filter %.c %.h %.cc %.cpp %.cu %.hh,$(ALL_FILES))
PYTHON_SOURCES := $(filter scripts/%.py,$(ALL_FILES))

setup: ## install what the build and the tests need (Debian 12, as root)
	scripts/setup.sh

demo: ## trace a real NCCL job, then find what hangs another (as root; no GPU needed)
	@scripts/setup.sh build
	@echo "Building ncclbpf and the test rig..."
	@$(MAKE) -s -j$$(nproc) all rig
	@$(PYTHON) scripts/demo.py

demo-pytorch: ## find the line of Python that hangs a real PyTorch job (as root; no GPU needed)
	@scripts/setup.sh build
	@echo "Building ncclbpf and the test rig..."
	@$(MAKE) -s -j$$(nproc) all torch-rig
	@$(PYTHON) scripts/demo_pytorch.py

test-programs: all $(TEST_PROGRAMS)

test: setup ## run every test (as root)
	$(MAKE) -j$$(nproc) test-programs
	$(MAKE) test-unit
	$(PYTHON) -m pytest -m untimed -n 2 --dist loadfile
	$(PYTHON) -m pytest -m "not untimed"

# One stamp a file: a second run checks only what changed.
$(BUILD)/tidy/%.c: %.c .clang-tidy | $(GENERATED)
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(if $(filter %.bpf.c,$<),$(BPF_FLAGS),$(C_FLAGS) $(TIDY_FLAGS))
	@touch $@

$(BUILD)/tidy/user/%.cc: user/%.cc .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(CXX_FLAGS)
	@touch $@

tidy: $(addprefix $(BUILD)/tidy/,$(filter %.c user/%.cc,$(C_FILES)))

HEADERS := $(sort $(filter user/%.h,$(ALL_FILES)))

# Together, so that no name has two meanings; and each alone, so that it includes what it needs.
headers: | $(GENERATED)
	@mkdir -p $(BUILD)
	@printf '#include "%s"\n' $(HEADERS) > $(BUILD)/all_headers.c
	$(CC) $(C_FLAGS) -fsyntax-only $(BUILD)/all_headers.c
	@for header in $(HEADERS); do \
		$(CC) $(C_FLAGS) -fsyntax-only -include $$header -x c /dev/null || exit 1; done

structure: headers ## check the layers of user/, and that its headers compile
	$(PYTHON) scripts/structure.py

lint: tidy structure ## check formatting and run the linters
	clang-format --dry-run --Werror $(C_FILES)
	shellcheck $(filter %.sh %.bash %.sbatch,$(ALL_FILES)) .ci/run
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy $(PYTHON_SOURCES)

format: ## format all sources in place
	clang-format -i $(C_FILES)
	$(PYTHON) -m ruff check --quiet --select I --fix .
	$(PYTHON) -m ruff format --quiet .

.PHONY: setup demo demo-pytorch test-programs test tidy headers structure lint format
