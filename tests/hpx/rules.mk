# A program on conda-forge's HPX, where micromamba is present. Its tests are skipped elsewhere.
HPX_VERSION := 1.9.0
HPX_PREFIX := $(CACHE)/hpx-$(HPX_VERSION)
ifeq ($(ARCH),x86_64)
TEST_PROGRAMS += $(if $(shell command -v micromamba),$(BUILD)/tests/hpx/workload)
endif

# HPX's headers do not compile with asio 1.33 or later.
$(HPX_PREFIX)/installed:
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge \
		hpx=$(HPX_VERSION) asio=1.29.0
	touch $@

$(BUILD)/tests/hpx/workload: tests/hpx/workload.cpp $(HPX_PREFIX)/installed
	@mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 $(WARNINGS) -DHPX_APPLICATION_EXPORTS -isystem $(HPX_PREFIX)/include \
		-pthread -o $@ $< -L$(HPX_PREFIX)/lib -Wl,-rpath,$(HPX_PREFIX)/lib \
		-lhpx_init -lhpx -lhpx_core -ltcmalloc_minimal -lhwloc
