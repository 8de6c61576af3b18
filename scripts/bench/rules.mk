bench: setup ## measure speed and memory against their targets (as root; BENCH=name picks one)
	$(MAKE) -j$$(nproc) test-programs
	cd scripts && $(PYTHON) -m bench $(BENCH)

.PHONY: bench
