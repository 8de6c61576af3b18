score: setup ## plant every known fault on every shape of job, and grade the answers (as root)
	$(MAKE) -j$$(nproc) test-programs
	cd scripts && $(PYTHON) -m score $(SCORE)

.PHONY: score
