PLAN := $(BUILD)/scripts/libraries/plan
TESTIMONY := $(BUILD)/scripts/libraries/testimony
TEST_PROGRAMS += $(PLAN) $(TESTIMONY)

$(PLAN) $(TESTIMONY): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

plan: $(PLAN) ## print the probe sites and layout of LIBRARY=PATH
	@$(PLAN) '$(LIBRARY)'

# $(BUILD)/before/VERSION has the programs with the table cut off before that release.
BEFORE := $(BUILD)/before
LAYOUT_TABLE := backends/nccl/layout_table
TEST_PROGRAMS += $(foreach version,2.26.2 2.28.3 2.32.3 2.32.6,$(BEFORE)/$(version)/plan) \
	$(BEFORE)/2.28.3/ncclbpf

$(BEFORE)/%/$(LAYOUT_TABLE).inc: user/$(LAYOUT_TABLE).inc
	@mkdir -p $(@D)
	grep -q '^RELEASE("$*")' $< && sed '/^RELEASE("$*")/,$$d' $< > $@

# `make layout-table` writes this one as it goes.
$(BEFORE)/next/$(LAYOUT_TABLE).inc: ;

$(BEFORE)/%/table.o: user/$(LAYOUT_TABLE).c $(BEFORE)/%/$(LAYOUT_TABLE).inc
	$(CC) -I$(@D) $(C_FLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(BEFORE)/%/plan: $(PLAN).o $(BEFORE)/%/table.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -s -o $@ $^ $(LIBS)

$(BEFORE)/%/ncclbpf: $(BUILD)/user/main.o $(BEFORE)/%/table.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -s -o $@ $^ $(LIBS)

# These three fetch every release of NCCL, one wheel at a time, and so stay out of `make test`.
layout-table: $(PLAN) $(TESTIMONY) ## write the built-in layouts and clues from NVIDIA's wheels
	cd scripts && $(PYTHON) -m libraries.table

check-derivation: $(PLAN) all rig ## try each release of NCCL, or VERSIONS, as if it were new
	cd scripts && $(PYTHON) -m libraries.holdout $(VERSIONS)

check-libraries: $(PLAN) ## check every NCCL wheel, plain and stripped; write the support table
	cd scripts && $(PYTHON) -m libraries.check

check-rccl: $(PLAN) ## check the plan for Debian's librccl
	cd scripts && $(PYTHON) -m libraries.rccl

.PHONY: plan layout-table check-derivation check-libraries check-rccl

# The fuzzer's seeds: the small NCCL for each architecture, plain and stripped.
IMAGE_SEEDS := $(BUILD)/fuzz/seeds/image
fuzz-image: $(IMAGE_SEEDS)/x86_64 $(IMAGE_SEEDS)/aarch64

$(IMAGE_SEEDS)/%: $(wildcard tests/fixtures/image/*)
	@mkdir -p $(@D)
	$(CLANG) --target=$*-linux-gnu -O2 -g -fPIC -fvisibility=hidden -shared -nostdlib \
		-Wl,-z,max-page-size=16 -o $@ $(filter %.cc,$^)
	$*-linux-gnu-strip -o $@-stripped $@
