# Other kernels, under QEMU: see docs/kernels.md. `make test` boots only Debian 12's own.
$(BUILD)/tidy/tests/vm/%: TIDY_FLAGS += -Itests/rig
ifeq ($(ARCH),aarch64)
$(BUILD)/tests/vm/redirect_arm64.o: private C_FLAGS += -Itests/rig -fPIC
$(BUILD)/tests/rig/libcuda.so.1: $(BUILD)/tests/vm/redirect_arm64.o
$(BUILD)/tests/rig/libcuda.so.1: private LIBS += -Wl,--wrap=library_redirect
endif

vm-test: static rig ## test on every kernel that Debian has, and on arm64 (takes minutes)
	+$(CROSS_MAKE) static rig
	NCCLBPF_KERNELS=all $(PYTHON) -m pytest tests/e2e/test_vm.py

rdma-test: static rig ## check the readers of ports and queue pairs on soft-RoCE (takes minutes)
	$(PYTHON) -m pytest tests/vm/test_soft_roce.py

.PHONY: vm-test rdma-test
