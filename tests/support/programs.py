"""Builds the programs that the tests and the benchmarks trace."""

import hashlib
import subprocess
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
BUILD = TESTS.parent / "build"

WORKLOAD_FLAGS = {
    "sqlite": "-l:libsqlite3.a -lm",
    "lua": "-I/usr/include/lua5.4 -l:liblua5.4.a -lm",
    "pcre2": "-l:libpcre2-8.a",
    "expat": "-l:libexpat.a",
    "libxml2": "-I/usr/include/libxml2 -l:libxml2.a -licuuc -lz -llzma -lm",
    "llvm": "-l:libLLVM-14.so.1",
    "openssl": "-l:libcrypto.a",
    "python": "-no-pie -I/usr/include/python3.11 -l:libpython3.11.a -lexpat -lz -lm",
    "zlib": "-l:libz.a",
    "zstd": "-no-pie -l:libzstd.a",
}

CPP_COMPILERS = {"gcc": "g++", "gcc-12": "g++-12", "clang-22": "clang++-22"}


def compile_source(source, command="gcc -O2", name=None):
    """Returns the program's path. It is kept for as long as the sources and the command are."""
    compiler, *flags = command.split()
    if compiler == "clang":
        compiler = "clang-22"
    elif compiler == "gcc" and "-m32" in flags:
        compiler = "gcc-12"  # Debian's own, which has 32-bit libraries
    if source.suffix == ".cpp":
        compiler, flags = CPP_COMPILERS[compiler], [*flags, "-std=gnu++23"]
    inputs = [source, *sorted(source.parent.glob("*.h"))]
    digest = hashlib.sha256(command.encode() + b"".join(path.read_bytes() for path in inputs))
    program = BUILD / "programs" / digest.hexdigest()[:12] / (name or source.stem)
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        c_flags = [] if compiler == "rustc" else ["-D_GNU_SOURCE", "-fwrapv", "-pthread"]
        subprocess.run([compiler, "-g", *c_flags, source, "-o", program, *flags], check=True)
    return program


def program(file_name, command="gcc -O2", name=None):
    return compile_source(TESTS / "programs" / file_name, command, name)


def workload(name, flags=""):
    if name == "rust":
        return compile_source(TESTS / "workloads/rust.rs", "rustc -O --edition=2021")
    return compile_source(TESTS / "workloads" / f"{name}.c", f"gcc -O2 {WORKLOAD_FLAGS[name]}{flags}")


def static_workload(name):
    """All of its code and data, the heap too, is at the same address in every run."""
    return workload(name, " -static -include static_heap.h -I" + str(TESTS / "workloads"))
