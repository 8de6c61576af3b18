SYNTHETIC := $(BUILD)/tests/synthetic
SYNTHETIC_PROGRAMS := $(addprefix $(SYNTHETIC)/,synthetic libsynthetic.so floor floor.bpf.o)
TEST_PROGRAMS += $(SYNTHETIC_PROGRAMS)
SYNTHETIC_CXX = $(CXX) -O2 -g -fno-exceptions $(WARNINGS) -o $@ $(filter %.cpp %.so,$^)

$(SYNTHETIC)/libsynthetic.so: $(addprefix tests/synthetic/,proxy.cpp hooks.cpp library.hh)
	@mkdir -p $(@D)
	$(SYNTHETIC_CXX) -shared -fPIC -fno-semantic-interposition -fno-eliminate-unused-debug-types \
		-Wl,-Bsymbolic-functions,-soname,$(@F)

$(SYNTHETIC)/synthetic: tests/synthetic/driver.cpp $(SYNTHETIC)/libsynthetic.so
	$(SYNTHETIC_CXX) -pthread -Wl,-rpath,'$$ORIGIN'

$(SYNTHETIC)/floor: $(SYNTHETIC)/floor.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(SYNTHETIC)/floor.bpf.o: tests/synthetic/floor.bpf.c
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ $<

synthetic: $(SYNTHETIC_PROGRAMS)

.PHONY: synthetic
