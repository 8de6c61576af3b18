SOAK_MINUTES ?= 20

# In a PID namespace, so that a system-wide exporter sees the soak's own jobs and no others.
soak: setup ## start, hang and kill jobs under serve for SOAK_MINUTES (20); nothing may grow
	$(MAKE) -j$$(nproc) all rig
	cd scripts && unshare --pid --fork --mount-proc --kill-child $(PYTHON) -m soak $(SOAK_MINUTES)

.PHONY: soak
