# This fetches every release of PyTorch, about 10 GB, and so stays out of `make test`.
torch-layouts: ## write the built-in layouts of PyTorch's classes from its wheels' headers
	cd scripts && nice $(PYTHON) -m torch_layouts.table

.PHONY: torch-layouts
