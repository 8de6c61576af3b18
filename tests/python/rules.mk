# A program that prints the Python stacks that ncclbpf reads, and one that embeds Python.
PRINT_PYTHON := $(BUILD)/tests/python/print-python
EMBEDDING := $(BUILD)/tests/python/embedding
TEST_PROGRAMS += $(PRINT_PYTHON) $(EMBEDDING)

$(PRINT_PYTHON): $(BUILD)/tests/python/print_python.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(EMBEDDING): %: %.o
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -ldl
