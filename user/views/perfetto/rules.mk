# The encoder of Perfetto's messages is generated, and then built like any other source.
PERFETTO := $(BUILD)/gen/perfetto.pb-c
GENERATED += $(PERFETTO).h
SOURCES += $(PERFETTO).c
OBJECTS += $(BUILD)/$(PERFETTO).o

$(PERFETTO).c $(PERFETTO).h &: user/views/perfetto/perfetto.proto
	@mkdir -p $(@D)
	protoc-c --proto_path=$(<D) --c_out=$(@D) $<
