"""What Valgrind's lackey sees a program access."""

import os

from .tracing import run, started

# Valgrind's CPU is another than the real one. With this, libraries take the same code on both.
SAME_CODE = os.environ | {"OPENSSL_ia32cap": "0:0", "GLIBC_TUNABLES": ":".join([
    "glibc.cpu.hwcaps=-AVX512F,-AVX512VL,-AVX512BW,-RTM,-ERMS,-FSRM,-Prefer_No_VZEROUPPER,"
    "-AVX_Fast_Unaligned_Load,-Fast_Unaligned_Copy,-SSSE3,-Fast_Unaligned_Load",
    "glibc.cpu.x86_non_temporal_threshold=0x1000000"])}


def command_line(*command):
    # Otherwise it drops a load whose register is overwritten before it is used.
    return ["valgrind", "--tool=lackey", "--trace-mem=yes", "--log-fd=2",
            "--vex-iropt-register-updates=allregs-at-each-insn", *command]


def symbol_address(executable, name):
    symbols = run("nm", "--extern-only", executable).stdout.splitlines()
    return next(int(line.split()[0], 16) for line in symbols if line.endswith(f" {name}"))


def accesses(command, root=None):
    """(kind, instruction, address, size) in order: all, or those of `root` on one thread."""
    entry = root and symbol_address(command[0], root)
    return_address, instruction, following, last = None, 0, 0, None
    with started(*command_line(*command), env=SAME_CODE) as lackey:
        for line in lackey.stderr:
            if line[0] not in "I ":
                continue
            address, size = line[3:].split(",")
            address, size = int(address, 16), int(size)
            if line[0] == "I":
                if address in (entry, return_address):
                    return_address = (return_address or following) if address == entry else None
                instruction, following, last = address, address + size, None
            elif return_address or not root:
                for kind in {"L": ["read"], "S": ["write"], "M": ["read", "write"]}[line[1]]:
                    # Valgrind makes an atomic update into a load and a compare-and-swap.
                    if last != (last := (kind, instruction, address, size)):
                        yield last
