"""`make bench`, or `make bench BENCH="calls startup"` for some of it."""

import sys

from . import calls, formats, interfaces, locks, overhead, reads, startup

PARTS = {"calls": calls.main, "outputs": interfaces.outputs, "targets": interfaces.targets,
         "startup": startup.main, "overhead": overhead.main, "accuracy": overhead.accuracy,
         "reads": reads.main, "footprints": reads.scale, "pairs": locks.pairs, "memcached": locks.memcached,
         "patterns": locks.patterns, "crowd": locks.crowd, "formats": formats.main}
ON_REQUEST = {"memory": startup.memory}

unknown = set(sys.argv[1:]) - {*PARTS, *ON_REQUEST}
if unknown:
    sys.exit(f"bench: no part is called {unknown.pop()}; there are {', '.join(PARTS | ON_REQUEST)}")
for part in sys.argv[1:] or PARTS:
    (PARTS | ON_REQUEST)[part]()
