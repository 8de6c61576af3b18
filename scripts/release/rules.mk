# What is shipped: see docs/deploy.md.
STATIC := $(BUILD)/static/ncclbpf
MAN_PAGE := $(BUILD)/ncclbpf.1
TEST_PROGRAMS += $(STATIC) $(MAN_PAGE)
PREFIX ?= /usr/local
UNIT_FOLDER ?= $(PREFIX)/lib/systemd/system
# What `make install` puts in bin/.
PROGRAM ?= $(BUILD)/ncclbpf

# These have the version compiled in.
$(addprefix $(BUILD)/user/,main.o views/html/document.o views/prometheus/metrics.o): Makefile

static: $(STATIC) ## build build/static/ncclbpf, which needs nothing on the node

$(STATIC): $(BUILD)/user/main.o $(BUILD)/scripts/release/static.o $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -static -s -Wl,--gc-sections -o $@ $^ $(LIBS) -llzma -lbz2

# Runs make for aarch64, against Debian's libraries unpacked in the cache.
CROSS_MAKE = root=$$(python3 scripts/release/debian.py sysroot arm64) && \
	$(MAKE) BUILD=$(BUILD)/aarch64 CC="aarch64-linux-gnu-gcc --sysroot=$$root" \
	AR=aarch64-linux-gnu-ar

static-aarch64: ## cross-build build/aarch64/static/ncclbpf (needs g++-aarch64-linux-gnu)
	+$(CROSS_MAKE) static

$(MAN_PAGE): $(BUILD)/ncclbpf scripts/release/manual.py scripts/release/ncclbpf.1.in
	python3 scripts/release/manual.py $< > $@

install: private to = $(DESTDIR)$(PREFIX)
install: $(PROGRAM) $(MAN_PAGE) ## install under PREFIX (/usr/local), inside DESTDIR if given
	install -D $(PROGRAM) "$(to)/bin/ncclbpf"
	install -Dm 644 $(MAN_PAGE) "$(to)/share/man/man1/ncclbpf.1"
	install -Dm 644 scripts/release/completion.bash "$(to)/share/bash-completion/completions/ncclbpf"
	sed 's|=/usr/bin/ncclbpf|="$(PREFIX)/bin/ncclbpf"|' scripts/deploy/systemd/ncclbpf.service | \
		install -Dm 644 /dev/stdin "$(DESTDIR)$(UNIT_FOLDER)/ncclbpf.service"
	install -d "$(to)/share/doc/ncclbpf"
	cp -r --parents README.md CHANGELOG.md docs scripts/deploy "$(to)/share/doc/ncclbpf"
	chmod -R u=rwX,go=rX "$(to)/share/doc/ncclbpf"

uninstall: ## remove what `make install` put there
	cd "$(DESTDIR)$(PREFIX)" && rm -rf bin/ncclbpf share/man/man1/ncclbpf.1 share/doc/ncclbpf \
		share/bash-completion/completions/ncclbpf
	rm -f "$(DESTDIR)$(UNIT_FOLDER)/ncclbpf.service"

# Packs the program $(1) for the architecture $(2). With no maintainer scripts, installing starts
# nothing; with the static program and xz, it installs on Ubuntu and on older releases too.
define pack
	rm -rf $(BUILD)/deb-$(2)
	$(MAKE) install DESTDIR=$(BUILD)/deb-$(2) PREFIX=/usr UNIT_FOLDER=/lib/systemd/system PROGRAM=$(1)
	gzip -9n $(BUILD)/deb-$(2)/usr/share/man/man1/ncclbpf.1
	install -d $(BUILD)/deb-$(2)/DEBIAN
	sed "s/@VERSION@/$(VERSION)/; s/@ARCH@/$(2)/; s/@SIZE@/$$(du -sk $(BUILD)/deb-$(2) | cut -f 1)/" \
		scripts/release/control.in > $(BUILD)/deb-$(2)/DEBIAN/control
	dpkg-deb --root-owner-group -Zxz -z1 --build $(BUILD)/deb-$(2) $(BUILD)
endef

deb: $(STATIC) $(MAN_PAGE) ## build build/ncclbpf_VERSION_ARCH.deb
	+$(call pack,$(STATIC),$(shell dpkg --print-architecture))

deb-aarch64: static-aarch64 $(MAN_PAGE) ## the same for arm64, cross-built
	+$(call pack,$(BUILD)/aarch64/static/ncclbpf,arm64)

slurm-test: rig ## run the Slurm recipes on a Slurm of one node: see docs/deploy.md
	$(PYTHON) -m pytest tests/slurm

kubernetes-test: all static torch-rig ## apply the DaemonSet to a Kubernetes of one node: see docs/deploy.md
	$(PYTHON) -m pytest tests/kubernetes

.PHONY: slurm-test kubernetes-test static static-aarch64 install uninstall deb deb-aarch64
