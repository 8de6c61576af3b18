# Programs whose threads are at known places.
STACKS := $(BUILD)/tests/stacks
PLANTED := $(addprefix $(STACKS)/planted-,frame-pointers no-frame-pointers stripped)
PRELOADED := $(STACKS)/hidden_launch.so $(STACKS)/polling.so $(STACKS)/awaiting.so
STACK_PROGRAMS := $(STACKS)/waiting $(PLANTED) $(PRELOADED)
TEST_PROGRAMS += $(STACK_PROGRAMS)
# Each function keeps its name and a frame of its own.
PLANTED_FLAGS = $(C_FLAGS) -O1 -fno-optimize-sibling-calls

$(STACKS)/planted-frame-pointers: private FORM := -fno-omit-frame-pointer
$(STACKS)/planted-no-frame-pointers: private FORM := -fomit-frame-pointer -no-pie
$(STACKS)/planted-stripped: private FORM := -fomit-frame-pointer -s
$(PLANTED): tests/stacks/planted.c
	@mkdir -p $(@D)
	$(CC) $(PLANTED_FLAGS) $(FORM) -o $@ $<

$(PRELOADED): $(STACKS)/%.so: tests/stacks/%.c
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(CFLAGS) -shared -fPIC -o $@ $<

$(STACKS)/waiting: tests/stacks/waiting.cc
	@mkdir -p $(@D)
	$(CXX) $(WARNINGS) -O2 -g -fno-optimize-sibling-calls -pthread -o $@ $<
