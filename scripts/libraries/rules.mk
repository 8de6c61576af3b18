PLAN := $(BUILD)/scripts/libraries/plan
TEST_PROGRAMS += $(PLAN)

$(PLAN): %: %.o $(CORE)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)
