python-table: ## write the layouts of CPython's structures from each version's headers
	cd scripts && $(PYTHON) -m pythons.table

check-pythons: setup ## check Python stacks on the first and a recent release of each version (as root)
	$(MAKE) -j$$(nproc) $(PRINT_PYTHON)
	cd scripts && $(PYTHON) -m pythons $(READINGS)

# Unless some of its scenarios were chosen.
score: $(if $(SCORE),,check-pythons)

.PHONY: python-table check-pythons
