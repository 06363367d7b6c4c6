# `make` builds build/fnbpf. The README lists the other targets.

CLANG ?= clang
BPFTOOL ?= $(firstword $(shell command -v bpftool) /usr/sbin/bpftool)
CFLAGS ?= -O2 -g

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wno-format-nonliteral $(if $(STRICT),-Werror)
HOST_FLAGS := -std=gnu11 -fno-strict-aliasing -D_GNU_SOURCE -DHAVE_DECL_BASENAME=1 -I. -isystem build/bpf $(WARNINGS)
BPF_FLAGS := -O2 -g -target bpf -mcpu=v3 -D__TARGET_ARCH_x86 -I. \
	-idirafter /usr/include/x86_64-linux-gnu -Wall -Wextra -Wno-unused-parameter $(if $(STRICT),-Werror)
LDLIBS := -lbpf -ldw -lelf -lZydis -ljansson -liberty -lm -pthread

SOURCES := $(wildcard user/*/*.c)
OBJECTS := $(SOURCES:%.c=build/%.o)

MAKEFLAGS += -j$(shell nproc)
.DELETE_ON_ERROR:
.PHONY: all clean

all: build/fnbpf

build/fnbpf: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

build/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(HOST_FLAGS) $(CFLAGS) -MMD -c -o $@ $<

build/floor: build/tests/bench/floor.o $(filter-out build/user/cli/%,$(OBJECTS))
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LDLIBS)

build/user/trace/kernel.o: build/bpf/tracer.skel.h

build/bpf/tracer.o: bpf/tracer.bpf.c $(wildcard bpf/*.h bpf/shared/*.h vmlinux/*.h)
	@mkdir -p $(@D)
	$(CLANG) $(BPF_FLAGS) -c -o $@ $<

# bpftool's linker drops the DWARF and keeps the BTF.
build/bpf/tracer.skel.h: build/bpf/tracer.o
	$(BPFTOOL) gen object build/bpf/tracer.bpf.o $<
	$(BPFTOOL) gen skeleton build/bpf/tracer.bpf.o name tracer_bpf > $@

clean:
	rm -rf build

-include $(OBJECTS:.o=.d)
