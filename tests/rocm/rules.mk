# Stand-ins for rocprofiler-sdk, one for each ABI, RCCL and HIP. They ignore CFLAGS: the tests rely
# on the return sites and tail calls of optimised code.
ROCM := $(BUILD)/tests/rocm
ROCM_CC = mkdir -p $(@D) && $(CC) $(C_FLAGS) -O2
ROCM_LIBRARY = -shared -fPIC -fvisibility=hidden -s -Wl,-soname,$(@F)
ROCM_HEADERS := $(wildcard tests/rocm/*.h)
ROCM_SDK := $(wildcard tests/rocm/sdk*.c)
ROCM_ABI = -DABI=$(subst -early, -DEARLY,$(subst -chained, -DCHAINED,$(subst -opaque, -DOPAQUE,$*)))
ROCM_6 := $(foreach abi,62 63-early 63 64,$(ROCM)/$(abi)/profiler)
ROCM_7 := $(foreach abi,70 70-chained 70-opaque,$(ROCM)/$(abi)/profiler)
ROCM_PROGRAMS := $(ROCM_6) $(ROCM_7) $(ROCM)/rccl_driver
TEST_PROGRAMS += $(ROCM_PROGRAMS)

$(foreach program,$(ROCM_6),$(eval $(program): $(dir $(program))librocprofiler-sdk.so.0))
$(foreach program,$(ROCM_7),$(eval $(program): $(dir $(program))librocprofiler-sdk.so.1))

$(ROCM)/%/librocprofiler-sdk.so.0: $(ROCM_SDK) $(ROCM_HEADERS)
	$(ROCM_CC) $(ROCM_ABI) $(ROCM_LIBRARY) -o $@ $(ROCM_SDK)

$(ROCM)/%/librocprofiler-sdk.so.1: $(ROCM_SDK) $(ROCM_HEADERS)
	$(ROCM_CC) $(ROCM_ABI) $(ROCM_LIBRARY) -o $@ $(ROCM_SDK)

$(ROCM)/%/profiler: tests/rocm/profiler.c $(ROCM_HEADERS)
	$(ROCM_CC) $(ROCM_ABI) -o $@ $(filter-out %.h,$^) -ljansson -Wl,-rpath,'$$ORIGIN'

$(ROCM)/librccl.so.1: tests/rocm/rccl.c $(ROCM_HEADERS)
	$(ROCM_CC) $(ROCM_LIBRARY) -o $@ $<

$(ROCM)/libamdhip64.so.7: tests/rocm/hip.c $(ROCM_HEADERS)
	$(ROCM_CC) $(ROCM_LIBRARY) -o $@ $<

$(ROCM)/rccl_driver: tests/rocm/rccl_driver.c $(ROCM)/librccl.so.1 $(ROCM)/libamdhip64.so.7
	$(ROCM_CC) -o $@ $^ -Wl,-rpath,'$$ORIGIN'

rocm-stand-ins: $(ROCM_PROGRAMS)

# This fetches Debian's RCCL with all that it needs, about 2 GB, and so stays out of `make test`.
test-rccl: all rocm-stand-ins rig torch-rig ## run Debian's RCCL live, and plant hangs where no layout is known
	$(PYTHON) -m pytest tests/rocm

.PHONY: rocm-stand-ins test-rccl
