# Each file here is a cmocka program, linked against the product's own objects.
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
TEST_PROGRAMS += $(UNIT_TESTS)

$(UNIT_TESTS): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -lcmocka $(LIBS)

test-unit: $(UNIT_TESTS) ## run the unit tests (no root needed)
	@for program in $^; do $$program || exit 1; done

.PHONY: test-unit
