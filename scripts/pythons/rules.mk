python-table: ## write the layouts of CPython's structures from each version's headers
	cd scripts && $(PYTHON) -m pythons.table

.PHONY: python-table
