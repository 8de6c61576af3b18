# The test on a real GPU. Its folder holds all that it needs, to be copied to another machine.
GPU_TEST ?= $(BUILD)/gpu-test
NVCC ?= nvcc
WHEEL_NCCL = $(dir $(lastword $(WHEEL_HEADERS)))lib/libnccl.so.2
GPU_NCCL ?= $(WHEEL_NCCL)
# The same job on the rig's stand-in GPU, to try the runner without a real one.
GPU_STAND_IN := $(BUILD)/tests/gpu/job
GPU_STAND_IN_OBJECTS := $(BUILD)/tests/gpu/job.o $(BUILD)/tests/gpu/stand_in.o
TEST_PROGRAMS += $(GPU_STAND_IN)
$(BUILD)/tidy/tests/gpu/%: TIDY_FLAGS += $(WHEEL_FLAGS)

gpu-test: gpu-test-build ## test on a real GPU (as root; needs the CUDA Toolkit)
	python3 $(GPU_TEST)/run.py

gpu-test-build: $(addprefix $(GPU_TEST)/,job job.py run.py ncclbpf libnccl-profiler-count.so) ## only build it, in build/gpu-test

$(GPU_TEST)/libnccl.so.2:
	install -D $(GPU_NCCL) $@

$(GPU_TEST)/job: tests/gpu/job.c $(GPU_TEST)/libnccl.so.2
	$(NVCC) -O2 -Xcompiler -Wall,-Wextra,-Werror -I$(lastword $(WHEEL_HEADERS)) -o $@ $< \
		-L$(@D) -l:libnccl.so.2 -Xlinker -rpath,'$$ORIGIN'

$(GPU_TEST)/%.py: tests/gpu/%.py
	install -D $< $@

$(GPU_TEST)/%.so: $(BUILD)/tests/rig/%.so
	install -D $< $@

$(GPU_TEST)/ncclbpf: $(BUILD)/static/ncclbpf
	install -D $< $@

$(GPU_STAND_IN_OBJECTS): private C_FLAGS += $(WHEEL_FLAGS)

$(GPU_STAND_IN): $(GPU_STAND_IN_OBJECTS) \
		$(addprefix $(BUILD)/tests/rig/,environment.o topology.o waits.o) \
		$(addprefix $(BUILD)/tests/rig/,libcudart.so.13 libcuda.so.1 libnvidia-ml.so.1 librig.so)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ -Wl,--no-as-needed,-rpath,'$$ORIGIN/../rig' $^ \
		$(WHEEL_NCCL) -Wl,-rpath,$(dir $(WHEEL_NCCL)) -Wl,--as-needed $(LIBS)

.PHONY: gpu-test gpu-test-build
