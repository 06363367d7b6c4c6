# `make` builds build/fnbpf. The README lists the other targets.

LLVM := 22
CLANG ?= clang-$(LLVM)
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
PYTHON ?= /usr/bin/python3
CFLAGS ?= -O2 -g
PREFIX ?= /usr/local
ZSH_COMPLETIONS ?= $(PREFIX)/share/zsh/site-functions

# The changelog's newest heading, such as "## 1.2.3 (2027-01-31)".
RELEASE := $(shell sed -n 's/^[\#][\#] \([0-9.]*\) (\(.*\))$$/\1 \2/p' CHANGELOG.md)
VERSION := $(word 1,$(RELEASE))

WARNINGS := -Wall -Wextra -Wshadow $(if $(STRICT),-Werror)
HOST_FLAGS := -std=gnu23 -fno-strict-aliasing -D_GNU_SOURCE -DHAVE_DECL_BASENAME=1 -I. \
	-DVERSION=\"$(VERSION)\" -DRELEASE_DATE=\"$(word 2,$(RELEASE))\" \
	-isystem build/bpf --embed-dir=build $(WARNINGS) -Wmissing-prototypes
BPF_FLAGS := -std=gnu23 -O2 -g -target bpf -mcpu=v3 -D__TARGET_ARCH_x86 -I. \
	-idirafter /usr/include/x86_64-linux-gnu $(WARNINGS) -Wno-unused-parameter
HAS_GCC_16 := $(shell echo 'int is_new[__GNUC__ >= 16 ? 1 : -1];' | $(CC) -fsyntax-only -xc - 2>/dev/null && echo yes)
# Structs are hashed and compared by their bytes, so an initialiser has to clear the padding too.
COMPILE = $(if $(HAS_GCC_16),$(CC),$(error fnbpf needs GCC 16 or later, which $(CC) is not; name yours with CC=)) \
	$(HOST_FLAGS) -fzero-init-padding-bits=all -MMD -MP -c
SANITIZE := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all
LDLIBS := -lbpf -ldw -lelf -lZydis -ljansson -lsqlite3 -lz -liberty -lncursesw -ltinfo -lm -pthread

SOURCES := $(wildcard user/*/*.c)
OBJECTS := $(SOURCES:%.c=build/%.o)
# What runs without a kernel or a target.
PURE_SOURCES := $(wildcard user/base/*.c user/binary/*.c user/plan/*.c user/governor/*.c \
	user/profile/*.c user/analysis/*.c) user/cli/values.c user/trace/pmu_events.c
UNIT_TESTS := $(patsubst %.c,build/sanitized/%,$(wildcard tests/unit/*_test.c))

MAKEFLAGS += $(if $(filter 0,$(MAKELEVEL)),-j$(shell nproc)) --no-print-directory
.DELETE_ON_ERROR:
.SECONDARY:
.PHONY: all install uninstall deb demo test test-programs test-kernels test-fresh-root soak bench lint format clean

DESCRIPTIONS := $(patsubst packaging/%.in,build/%,$(wildcard packaging/*.in))
LIBRARY_OBJECTS := $(filter-out build/user/cli/%,$(OBJECTS))

all: build/fnbpf $(DESCRIPTIONS)

build/fnbpf: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

build/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(CFLAGS) -o $@ $<

build/user/trace/kernel.o: build/bpf/tracer.skel.h

build/bpf/tracer.o: bpf/tracer.bpf.c $(wildcard bpf/*.h bpf/shared/*.h vmlinux/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ $<

# bpftool's linker drops the DWARF and keeps the BTF.
build/bpf/tracer.skel.h: build/bpf/tracer.o
	$(BPFTOOL) gen object build/bpf/tracer.bpf.o $<
	$(BPFTOOL) gen skeleton build/bpf/tracer.bpf.o name tracer_bpf > $@

# The HTML report's fixed part, which html.c embeds.
PAGE := user/report/page
build/page.js: $(patsubst %,$(PAGE)/%.js,basics contexts flame tree latency reads locks slowest start)
	@mkdir -p $(@D)
	cat $^ > $@

build/page.html: scripts/assemble-page $(PAGE)/page.html $(PAGE)/page.css build/page.js
	$^ > $@

build/user/report/html.o build/sanitized/user/report/html.o: build/page.html

build/user/cli/options.o build/packaging/describe.o: CHANGELOG.md

build/describe: build/packaging/describe.o build/user/cli/option_table.o $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

$(DESCRIPTIONS): build/%: packaging/%.in build/describe
	build/describe < $< > $@

# Each is FILE:PLACE.
SHARE := $(PREFIX)/share
INSTALLED := build/fnbpf:$(PREFIX)/bin/fnbpf build/fnbpf.1:$(SHARE)/man/man1/fnbpf.1 \
	build/fnbpf.bash:$(SHARE)/bash-completion/completions/fnbpf \
	build/fnbpf.zsh:$(ZSH_COMPLETIONS)/_fnbpf \
	build/fnbpf.fish:$(SHARE)/fish/vendor_completions.d/fnbpf.fish \
	$(foreach page,README.md CHANGELOG.md $(wildcard docs/*),$(page):$(SHARE)/doc/fnbpf/$(page))

install: all
	@set -e; for entry in $(INSTALLED); do \
		file=$${entry%%:*}; [ $$file = build/fnbpf ] && mode=755 || mode=644; \
		install -D -m $$mode $$file "$(DESTDIR)$${entry#*:}"; \
	done
	@echo "Installed $(DESTDIR)$(PREFIX)/bin/fnbpf, with its manual and completions"

uninstall:
	@for entry in $(INSTALLED); do rm -f "$(DESTDIR)$${entry#*:}"; done
	@rm -df "$(DESTDIR)$(SHARE)/doc/fnbpf/docs" "$(DESTDIR)$(SHARE)/doc/fnbpf"

deb:
	@scripts/install-packages build deb
	@rm -rf build/deb
	@$(MAKE) -s install DESTDIR=build/deb PREFIX=/usr \
		ZSH_COMPLETIONS=/usr/share/zsh/vendor-completions >/dev/null
	@packaging/make-deb build/deb $(VERSION) build

build/examples/%: examples/%.c
	@mkdir -p $(@D)
	$(CC) -O2 -g $(WARNINGS) -pthread -o $@ $<

demo:
	@scripts/install-packages build
	@$(MAKE) -s all build/examples/shop
	build/fnbpf -f handle -- build/examples/shop

build/sanitized/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(SANITIZE) -o $@ $<

# stb_ds's hash function shifts into the sign bit.
build/sanitized/user/base/containers.o: SANITIZE += -fno-sanitize=shift

$(UNIT_TESTS): %: %.o $(PURE_SOURCES:%.c=build/sanitized/%.o)
	$(CC) $(SANITIZE) -o $@ $^ $(LDLIBS) -lcmocka

build/sanitized/tests/unit/exports_test: $(patsubst %.c,build/sanitized/%.o, \
	$(wildcard user/report/*.c) user/target/folder.c user/target/invoker.c)

build/sanitized/tests/unit/captures_test: $(patsubst %.c,build/sanitized/%.o, \
	$(wildcard user/capture/*.c user/report/*.c) user/target/folder.c user/target/invoker.c)

build/made_up: build/tests/views/made_up.o $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

test-programs: build/made_up all $(UNIT_TESTS) build/fuzz

test:
	@scripts/install-packages build test
	@$(MAKE) -s test-programs
	$(PYTHON) -m pytest $(TESTS)

# The guests have no compiler, so this first builds the tests' programs by running the tests here.
test-kernels:
	@scripts/install-packages build test kernels
	@$(MAKE) -s all
	@[ -n "$(PROGRAMS_ARE_BUILT)" ] || $(PYTHON) -m pytest tests/e2e -m 'not timed' $(TESTS) >/dev/null || true
	@$(MAKE) -O -k test-kernel-6.1 test-kernel-6.12

SAME_ON_ANY_KERNEL := captures exports page tui
test-kernel-%:
	tests/kernels/run $* tests/e2e $(SAME_ON_ANY_KERNEL:%=--ignore=tests/e2e/test_%.py) $(TESTS)

test-fresh-root: deb
	@scripts/install-packages fresh-root
	tests/fresh-root/run build/fnbpf_$(VERSION)_amd64.deb

build/fuzz: tests/fuzz/binary_fuzzer.c $(PURE_SOURCES) $(wildcard user/*/*.h bpf/shared/*.h)
	$(CLANG) $(HOST_FLAGS) $(SANITIZE) -fno-sanitize=shift-base -fsanitize=fuzzer -o $@ \
		$(filter %.c,$^) $(LDLIBS)

# What takes too long for every run of the tests.
soak:
	@scripts/install-packages build test
	@$(MAKE) -s all
	ATTACHES=1000 $(PYTHON) -m pytest -k attaching_over_and_over
	cd tests && $(PYTHON) -m bench memory

build/floor: build/tests/bench/floor.o $(LIBRARY_OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

bench:
	@scripts/install-packages build test bench
	@$(MAKE) -s all build/floor
	cd tests && $(PYTHON) -m bench $(BENCH)

C_FILES = $(shell find bpf examples packaging tests user vmlinux -name '*.[ch]' -o -name '*.cpp')
TEST_PROGRAMS = $(wildcard examples/*.c tests/programs/*.c tests/workloads/*.c)
TIDY = xargs -n 4 -P $(shell nproc) sh -c 'clang-tidy-$(LLVM) --quiet $(2) "$$@" -- $(1)' tidy
# For functions that are found by name: those that are traced, and BPF programs.
ANY_LINKAGE := --checks=-misc-use-internal-linkage

node_modules: package-lock.json
	npm ci --engine-strict --ignore-scripts --no-audit --no-fund

lint:
	@scripts/install-packages build test lint
	@$(MAKE) -s build/bpf/tracer.skel.h build/page.html build/fnbpf.bash node_modules
	@clang-format-$(LLVM) --dry-run --Werror $(C_FILES)
	@echo $(SOURCES) $(wildcard packaging/*.c tests/unit/*.c tests/bench/*.c tests/fuzz/*.c tests/views/*.c) | $(call TIDY,$(HOST_FLAGS))
	@echo $(TEST_PROGRAMS) | $(call TIDY,-D_GNU_SOURCE -I/usr/include/lua5.4 -I/usr/include/libxml2 \
		-isystem /usr/include/python3.11,$(ANY_LINKAGE))
	@echo tests/programs/*.cpp | $(call TIDY,-std=gnu++23,$(ANY_LINKAGE))
	clang-tidy-$(LLVM) --quiet $(ANY_LINKAGE),-misc-unused-parameters bpf/tracer.bpf.c -- $(BPF_FLAGS)
	shellcheck .ci/run scripts/* packaging/make-deb build/fnbpf.bash tests/*/run
	npx eslint
	$(PYTHON) -m flake8

format:
	@clang-format-$(LLVM) -i $(C_FILES)

clean:
	rm -rf build node_modules

-include $(wildcard build/*/*.d build/*/*/*.d build/sanitized/*/*/*.d)
