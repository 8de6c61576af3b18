# The test on a real GPU. Its folder holds all that it needs, to be copied to another machine.
GPU_TEST ?= $(BUILD)/gpu-test
NVCC ?= nvcc
WHEEL_NCCL = $(dir $(lastword $(WHEEL_HEADERS)))lib/libnccl.so.2
# The NCCL to put in the folder. With none, the test takes the machine's.
GPU_NCCL ?= $(WHEEL_NCCL)
GPU_SCRIPTS := run.py job.py $(patsubst tests/gpu/%,%,$(wildcard tests/gpu/runner/*.py))
GPU_FILES := $(GPU_SCRIPTS) job libstall.so ncclbpf libnccl-profiler-count.so
NVCC_FLAGS := -O2 -g -Xcompiler -Wall,-Wextra,-Werror
# The same job on the rig's stand-in GPU, to try the checks without a real one.
GPU_RIG := $(BUILD)/tests/gpu
GPU_RIG_CUDA := $(addprefix $(BUILD)/tests/torch/,librank.so libcudart.so.13 libcuda.so.1) \
	$(BUILD)/tests/rig/librig.so
TEST_PROGRAMS += $(GPU_RIG)/job
$(BUILD)/tidy/tests/gpu/%: TIDY_FLAGS += $(WHEEL_FLAGS)

gpu-test: gpu-test-build ## test on a real GPU (as root; needs the CUDA Toolkit)
	python3 $(GPU_TEST)/run.py

gpu-test-build: $(addprefix $(GPU_TEST)/,$(GPU_FILES)) ## only build it, in build/gpu-test
	$(if $(GPU_NCCL),install -C $(GPU_NCCL),rm -f) $(GPU_TEST)/libnccl.so.2

gpu-test-rig: all torch-rig $(GPU_RIG)/job ## try its checks on the rig, with wrong answers too (as root)
	$(PYTHON) -m pytest tests/gpu

# Machine code for each generation that this nvcc knows, and PTX for later ones.
$(GPU_TEST)/libstall.so: $(addprefix tests/gpu/,stall.c spin.cu stall.h)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -arch=all-major -shared -Xcompiler -fPIC -o $@ $(filter-out %.h,$^)

$(GPU_TEST)/job: tests/gpu/job.c $(GPU_TEST)/libstall.so
	$(NVCC) $(NVCC_FLAGS) -I$(lastword $(WHEEL_HEADERS)) -o $@ $< -L$(@D) -lstall \
		-L$(dir $(WHEEL_NCCL)) -l:libnccl.so.2 -Xlinker -rpath,'$$ORIGIN',--enable-new-dtags

$(GPU_TEST)/%.py: tests/gpu/%.py
	install -D $< $@

$(GPU_TEST)/libnccl-%.so: $(BUILD)/tests/rig/libnccl-%.so
	install -D $< $@

$(GPU_TEST)/ncclbpf: $(BUILD)/static/ncclbpf
	install -D $< $@

$(addprefix $(GPU_RIG)/,job.o stall.o stand_in.o): private C_FLAGS += $(WHEEL_FLAGS) -fPIC

$(GPU_RIG)/libstall.so: $(GPU_RIG)/stall.o $(GPU_RIG)/stand_in.o $(GPU_RIG_CUDA)
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -o $@ -Wl,-soname,$(@F),-z,defs \
		-Wl,-rpath,'$$ORIGIN/../torch:$$ORIGIN/../rig' $^

$(GPU_RIG)/job: $(GPU_RIG)/job.o $(GPU_RIG)/libstall.so $(GPU_RIG_CUDA)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ -Wl,--no-as-needed $^ $(WHEEL_NCCL) \
		-Wl,-rpath,'$$ORIGIN:$$ORIGIN/../torch:$$ORIGIN/../rig'

.PHONY: gpu-test gpu-test-build gpu-test-rig
