"""The benchmarks: each module has run(), which returns its rows."""
