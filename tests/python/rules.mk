# A program that prints the Python stacks that ncclbpf reads.
PRINT_PYTHON := $(BUILD)/tests/python/print-python
TEST_PROGRAMS += $(PRINT_PYTHON)

$(PRINT_PYTHON): $(BUILD)/tests/python/print_python.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)
