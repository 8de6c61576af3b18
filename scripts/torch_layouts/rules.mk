# This fetches every release of PyTorch, about 10 GB, and so stays out of `make test`.
torch-layouts: ## write the built-in layouts of PyTorch's classes from its wheels' headers
	cd scripts && nice $(PYTHON) -m torch_layouts.table

.PHONY: torch-layouts

# The reader's unit tests and its fuzzer play recordings of real processes back.
TORCH_IMAGE := tests/fixtures/torch/image.o
TORCH_PLAYBACK := $(addprefix -Xlinker --wrap=,now_ns wall_ns memory_open memory_is_resident memory_read \
	memory_visit interpreter_open interpreter_frame interpreter_close)

$(BUILD)/tests/unit/test_torch_reader: $(BUILD)/$(TORCH_IMAGE)
$(BUILD)/fuzz/fuzz_torch: $(BUILD)/fuzz/$(TORCH_IMAGE)
# The player comes after the archive among the prerequisites, and needs more of it.
$(BUILD)/tests/unit/test_torch_reader: private LIBS := $(CORE) $(LIBS) $(TORCH_PLAYBACK)
$(BUILD)/fuzz/fuzz_torch: private LIBS := $(BUILD)/fuzz/core.a $(LIBS) $(TORCH_PLAYBACK)

TORCH_RECORD := $(BUILD)/tests/fixtures/torch/record
TEST_PROGRAMS += $(TORCH_RECORD)

$(TORCH_RECORD): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -Wl,--wrap=memory_read -o $@ $^ $(LIBS)

torch-images: $(TORCH_RECORD) torch-rig ## record the PyTorch processes that unit tests play back
	cd scripts && $(PYTHON) -m torch_layouts.images

.PHONY: torch-images
