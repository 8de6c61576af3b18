# What PyTorch needs on top of the rig: see docs/dev/pytorch-rig.md.
TORCH_RIG := $(BUILD)/tests/torch
TORCH_OBJECTS := $(patsubst %.c,$(BUILD)/%.o,$(wildcard tests/torch/*.c))
TORCH_PROGRAMS := $(addprefix $(TORCH_RIG)/,libcuda.so.1 libcudart.so.13 librank.so keeper)
# The rig's launcher and ranks without their main().
RIG_PARTS := $(filter-out %/main.o %/on_node.o %/profiler.o,$(call rig_objects,*))
TEST_PROGRAMS += $(TORCH_PROGRAMS)
$(BUILD)/tidy/tests/torch/%: TIDY_FLAGS += $(WHEEL_FLAGS)

torch-rig: rig $(TORCH_PROGRAMS) ## build what runs PyTorch jobs without a GPU

TORCH_FLAGS := -fPIC -fno-optimize-sibling-calls -fno-ipa-icf
$(TORCH_OBJECTS): private C_FLAGS += $(WHEEL_FLAGS) $(TORCH_FLAGS)

# The runtime's structures differ in CUDA 12. Jobs on such a wheel ask for this library themselves.
$(TORCH_RIG)/cudart12.o: tests/torch/cudart.c
	$(CC) $(shell $(PYTHON) scripts/torch_install.py headers12) $(C_FLAGS) $(WHEEL_FLAGS) \
		$(TORCH_FLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(TORCH_RIG)/libcuda.so.1: $(TORCH_RIG)/driver.o \
	$(filter-out %/cudart.o %/nvml.o,$(call rig_objects,cuda/*)) $(RIG)/librig.so
$(TORCH_RIG)/libcudart.so.13: $(TORCH_RIG)/cudart.o $(RIG)/cuda/cudart.o $(TORCH_RIG)/libcuda.so.1 \
	$(RIG)/librig.so
$(TORCH_RIG)/libcudart.so.12: $(TORCH_RIG)/cudart12.o $(RIG)/cuda/cudart.o \
	$(TORCH_RIG)/libcuda.so.1 $(RIG)/librig.so
$(TORCH_RIG)/libcudart.so.%: private LIBS += -Wl,--default-symver
$(TORCH_RIG)/librank.so: $(addprefix $(TORCH_RIG)/,rank.o imports.o) $(RIG_PARTS) \
	$(RIG)/cuda/cudart.o $(TORCH_RIG)/libcuda.so.1 $(RIG)/librig.so
$(TORCH_RIG)/librank.so: private LIBS += -Wl,--version-script=tests/torch/rank.map
# Where this folder and the rig both define a function, this folder's comes first and is taken.
$(filter-out %/keeper,$(TORCH_PROGRAMS)) $(TORCH_RIG)/libcudart.so.12:
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ -Wl,-soname,$(@F),-z,nodelete,-z,defs,-z,muldefs \
		-Wl,-rpath,'$$ORIGIN:$$ORIGIN/../rig',--as-needed $^ $(LIBS)

$(TORCH_RIG)/keeper: $(TORCH_RIG)/keeper.o $(RIG_PARTS) $(RIG_CUDA)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ -Wl,-rpath,'$$ORIGIN/../rig' $^ $(LIBS)

.PHONY: torch-rig
