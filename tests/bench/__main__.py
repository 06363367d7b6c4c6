"""`make bench`, or `make bench BENCH="calls startup"` for some of it."""

import sys

from . import calls, locks, formats, overhead, reads, startup

PARTS = {"calls": calls.main, "interfaces": calls.interfaces, "startup": startup.main,
         "overhead": overhead.main, "accuracy": overhead.accuracy, "reads": reads.main,
         "footprints": reads.scale, "pairs": locks.pairs, "memcached": locks.memcached,
         "patterns": locks.patterns, "crowd": locks.crowd, "formats": formats.main}

for part in sys.argv[1:] or PARTS:
    (PARTS | {"memory": startup.memory})[part]()
