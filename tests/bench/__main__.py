"""`make bench`, or `make bench BENCH="calls startup"` for some of it."""

import sys

from . import calls, startup

PARTS = {"calls": calls.main, "interfaces": calls.interfaces, "startup": startup.main}

for part in sys.argv[1:] or PARTS:
    PARTS[part]()
