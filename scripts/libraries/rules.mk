PLAN := $(BUILD)/scripts/libraries/plan
TEST_PROGRAMS += $(PLAN)

$(PLAN): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

# These two fetch every release of NCCL, about 30 GB, and so stay out of `make test`.
layout-table: $(PLAN) ## write the built-in struct layouts from NVIDIA's wheels
	cd scripts && $(PYTHON) -m libraries.table

check-libraries: $(PLAN) ## check every NCCL wheel, plain and stripped; write the support table
	cd scripts && $(PYTHON) -m libraries.check

check-rccl: $(PLAN) ## check the plan for Debian's librccl
	cd scripts && $(PYTHON) -m libraries.rccl

.PHONY: layout-table check-libraries check-rccl
