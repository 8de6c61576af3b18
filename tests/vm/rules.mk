# Other kernels, under QEMU: see docs/kernels.md. `make test` boots only Debian 12's own.
ifeq ($(ARCH),aarch64)
$(BUILD)/tests/rig/rig: $(BUILD)/tests/vm/redirect_arm64.o
$(BUILD)/tests/rig/rig: private LIBS += -Wl,--wrap=library_redirect
endif

vm-test: static rig ## test on every kernel that Debian has, and on arm64 (takes minutes)
	+$(CROSS_MAKE) static rig
	NCCLBPF_KERNELS=all $(PYTHON) -m pytest tests/e2e/test_vm.py

.PHONY: vm-test
