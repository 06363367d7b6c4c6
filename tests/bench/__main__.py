"""`make bench`, or `make bench BENCH="calls startup"` for some of it."""

import sys

from . import calls, overhead, reads, startup

PARTS = {"calls": calls.main, "interfaces": calls.interfaces, "startup": startup.main,
         "overhead": overhead.main, "accuracy": overhead.accuracy, "reads": reads.main,
         "footprints": reads.scale}

for part in sys.argv[1:] or PARTS:
    (PARTS | {"memory": startup.memory})[part]()
