"""How long every format takes from a capture, reading included, and how much memory."""

import multiprocessing
import tempfile
from pathlib import Path

from support.captures import formats, synthetic_capture
from support.tracing import FNBPF

from .table import heading, row, timed

SHAPES = {"100,000 contexts": (100_000, 1), "1,000,000": (1_000_000, 1),
          "100,000, 2,000 deep": (100_000, 2000)}


def measure(*arguments):
    return "{:.2f} s, {:.0f} MB".format(*timed(FNBPF, "report", *arguments))


def make_capture(path, contexts, depth):
    """In a process of its own, since a child's peak memory starts at its parent's."""
    with multiprocessing.Pool(1) as pool:
        pool.apply(synthetic_capture, (path, contexts, depth))
    measure(path, "-o", path)  # so that it has every column, as a real one does
    return path


def main():
    with tempfile.TemporaryDirectory() as folder:
        captures = [make_capture(Path(folder, f"{index}.fnb"), *shape)
                    for index, shape in enumerate(SHAPES.values())]
        jobs = {name: ["--format", name] for name in formats()}
        jobs |= {"--flat": ["--flat"], "-f": ["-f", "f1*"], "merge of two": [None],
                 "--diff": ["--diff", None]}
        heading("Reports from a capture", "Format", *SHAPES)
        for name, options in jobs.items():
            with tempfile.TemporaryDirectory() as output:
                row(name, *(measure(path, *(word or path for word in options), "-o", Path(output, path.stem))
                            for path in captures))
