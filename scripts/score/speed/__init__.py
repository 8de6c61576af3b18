"""The sets on jobs that are slow: links, steps, late ranks and comparisons of two runs."""
