PLAN := $(BUILD)/scripts/libraries/plan
TESTIMONY := $(BUILD)/scripts/libraries/testimony
TEST_PROGRAMS += $(PLAN) $(TESTIMONY)

$(PLAN) $(TESTIMONY): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

plan: $(PLAN) ## print the probe sites and layout of LIBRARY=PATH
	@$(PLAN) '$(LIBRARY)'

# These two fetch every release of NCCL, about 30 GB, and so stay out of `make test`.
layout-table: $(PLAN) ## write the built-in struct layouts from NVIDIA's wheels
	cd scripts && $(PYTHON) -m libraries.table

check-libraries: $(PLAN) ## check every NCCL wheel, plain and stripped; write the support table
	cd scripts && $(PYTHON) -m libraries.check

check-rccl: $(PLAN) ## check the plan for Debian's librccl
	cd scripts && $(PYTHON) -m libraries.rccl

.PHONY: plan layout-table check-libraries check-rccl

# The fuzzer's seeds: the small NCCL for each architecture, plain and stripped.
IMAGE_SEEDS := $(BUILD)/fuzz/seeds/image
fuzz-image: $(IMAGE_SEEDS)/x86_64 $(IMAGE_SEEDS)/aarch64

$(IMAGE_SEEDS)/%: $(wildcard tests/fixtures/image/*)
	@mkdir -p $(@D)
	$(CLANG) --target=$*-linux-gnu -O2 -g -fPIC -fvisibility=hidden -shared -nostdlib \
		-Wl,-z,max-page-size=16 -o $@ $(filter %.cc,$^)
	$*-linux-gnu-strip -o $@-stripped $@
