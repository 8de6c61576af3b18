"""CPython's releases: fetching them, their layouts, and checks of the stacks that we read."""
