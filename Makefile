# `make help` lists the targets. Everything is written under $(BUILD) or $(CACHE).
VERSION := 0.2.0
BUILD ?= build
# Downloads and the Python environment outlive a checkout.
CACHE ?= $(or $(NCCLBPF_CACHE),$(HOME)/.cache/ncclbpf)
export NCCLBPF_CACHE := $(CACHE)
export NCCLBPF_BUILD := $(abspath $(BUILD))
PYTHON := $(CACHE)/venv/bin/python

CLANG ?= clang
BPFTOOL ?= $(or $(shell command -v bpftool),/usr/sbin/bpftool)
ARCH := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Werror
C_FLAGS = -std=gnu11 -D_GNU_SOURCE -DVERSION='"$(VERSION)"' -Iuser -I. -isystem $(BUILD)/gen \
	$(WARNINGS) -pthread $(CPPFLAGS)
CXX_FLAGS = -std=c++17 -DNDEBUG -Iuser $(WARNINGS) $(CPPFLAGS)
BPF_FLAGS = -target bpf -mcpu=v3 -O2 -g $(WARNINGS) -I. -Iuser -Ivmlinux/$(ARCH) -Ivmlinux
LIBS := -lbpf -ldw -lelf -lz -liberty -lcapstone -lyaml -levent_extra -levent_core \
	-lyajl_s -l:libboost_json.a -lstdc++ -lprotobuf-c -lunistring -lncursesw -ltinfo -lm -pthread

SOURCES := $(sort $(shell find user -mindepth 2 -name '*.c' -o -name '*.cc'))
OBJECTS := $(patsubst %,$(BUILD)/%.o,$(basename $(SOURCES)))
GENERATED := $(patsubst bpf/%.bpf.c,$(BUILD)/gen/%.skel.h,$(wildcard bpf/*.bpf.c))
# The product without main(), for tests, fuzzers and tools.
CORE := $(BUILD)/libncclbpf.a

all: $(BUILD)/ncclbpf ## build build/ncclbpf

# Each fragment adds its programs to TEST_PROGRAMS, and its flags for clang-tidy to TIDY_FLAGS.
include $(wildcard user/*/*/rules.mk tests/*/rules.mk scripts/*/rules.mk) scripts/rules.mk

$(BUILD)/ncclbpf: $(BUILD)/user/main.o $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(CORE): $(OBJECTS)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/%.o: %.c | $(GENERATED)
	@mkdir -p $(@D)
	$(CC) $(C_FLAGS) $(CFLAGS) -MD -MP -c -o $@ $<

$(BUILD)/user/%.o: user/%.cc
	@mkdir -p $(@D)
	$(CC) $(CXX_FLAGS) $(CFLAGS) -O3 -MD -MP -c -o $@ $<

$(BUILD)/gen/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h user/model/probed.h vmlinux/*.h vmlinux/*/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@.full $<
	$(BPFTOOL) gen object $@ $@.full

$(BUILD)/gen/%.skel.h: $(BUILD)/gen/%.bpf.o
	$(BPFTOOL) gen skeleton $< name $*_bpf > $@

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 18

clean: ## remove build/
	rm -rf $(BUILD)

.PHONY: all help clean
.DELETE_ON_ERROR:
.SECONDARY:
-include $(shell find $(BUILD) -name '*.d' 2>/dev/null)
