"""Reads an HPCToolkit database by the offsets in its FORMATS.md. Debian has no reader."""

import re
import struct
from collections import Counter, defaultdict


class File:
    def __init__(self, path, kind, footer, section_count):
        self.data = path.read_bytes()
        assert self.data.startswith(b"HPCTOOLKIT" + kind + b"\4\0") and self.data.endswith(footer)
        spans = [self.get("QQ", 0x10 + 0x10 * index) for index in range(section_count)]
        self.sections = [range(start, start + size) for size, start in spans]

    def get(self, layout, at, alignment=8):
        assert at % alignment == 0
        return struct.unpack_from("<" + layout, self.data, at)

    def text(self, at, section):
        end = self.data.index(b"\0", at)
        assert at in self.sections[section] and end in self.sections[section]
        return self.data[at:end].decode()

    def array(self, section, layout):
        """Where each element of the array is that a section starts with."""
        start, count, stride = self.get(layout, self.sections[section].start)
        assert start + count * stride <= self.sections[section].stop
        return range(start, start + count * stride, stride)

    def block(self, at, count_layout, index_layout, value_layout):
        """A sparse block, as {(the index's key, the value's key): value}."""
        count, values_at, index_count, indexes_at = self.get(f"QQ{count_layout}Q", at)

        def rows(layout, start, number):
            size = struct.calcsize("<" + layout)
            alignment = struct.calcsize(layout[0])
            return [self.get(layout, start + size * i, alignment) for i in range(number)]

        values, indexes = rows(value_layout, values_at, count), rows(index_layout, indexes_at, index_count)
        ends = [first for _, first in indexes[1:]] + [count]
        found = {(outer, inner): value
                 for (outer, first), end in zip(indexes, ends) for inner, value in values[first:end]}
        assert list(found) == sorted(found) and len(found) == count and all(found.values())
        return found


def metric_names(meta):
    """(name, scope) by id, for the threads' values and for the summary's."""
    start = meta.sections[2].start
    instance_size, summary_size = meta.get("BB", start + 0x0d, 1)
    scopes = {}
    first, count, stride = meta.get("QHB", start + 0x10)
    for at in range(first, first + count * stride, stride):
        name, kind, bit = meta.get("QBB", at)
        scopes[at] = meta.text(name, 2)
        assert (kind, bit) == {"function": (3, 0), "execution": (2, 0)}[scopes[at]]
    threads, summary = {}, {}
    for at in meta.array(2, "QIB"):
        name, instances, summaries, instance_count, summary_count = meta.get("QQQHH", at)
        for i in range(instance_count):
            scope, number = meta.get("QH", instances + i * instance_size)
            threads[number] = meta.text(name, 2), scopes[scope]
        for i in range(summary_count):
            scope, formula, combine, number = meta.get("QQBxH", summaries + i * summary_size)
            assert (meta.text(formula, 2), combine) == ("$$", 0)
            summary[number] = meta.text(name, 2), scopes[scope]
    return threads, summary


def contexts(meta):
    """By id: the parent's id, and for a function its stack and where it was called."""
    functions, files, modules = meta.array(7, "QIH"), meta.array(6, "QIH"), meta.array(5, "QIH")
    found, pending = {}, []
    for at in meta.array(3, "QHB"):
        size, children, number, _, name = meta.get("QQIH2xQ", at)
        assert meta.text(name, 4) == "application thread"
        found[number] = 0, None, None
        pending.append((children, children + size, number, (), None))
    for at, end, parent, stack, site in pending:
        while at < end:
            assert at in meta.sections[3]
            size, children, number, flags, relation, kind, words, carries, target = meta.get("QQI4BH6xQ", at)
            assert number and number not in found and bool(size) == bool(children)
            if kind == 0:
                name, module = meta.get("QQ", target)
                assert (flags, relation, carries) == (1, 1, 0) and target in functions and module in modules
                below = (*stack, meta.text(name, 4)), None
                found[number] = parent, below[0], site
            else:
                assert (kind, flags, relation, carries) == (2, 2, 0, 1) and target in files
                below = stack, (meta.text(meta.get("8xQ", target)[0], 4), meta.get("I", at + 0x28)[0])
                found[number] = parent, None, None
            pending.append((children, children + size, number, *below))
            at += 0x20 + 8 * words
        assert at == end
    return found


def read(folder):
    """For each metric its own values by stack, and the call sites. Checks that the files agree."""
    meta = File(folder / "meta.db", b"meta", b"_meta.db", 8)
    profiles = File(folder / "profile.db", b"prof", b"_prof.db", 2)
    by_context = File(folder / "cct.db", b"ctxt", b"__ctx.db", 1)
    assert all(meta.text(at, 0) for at in meta.get("QQ", meta.sections[0].start))
    (thread_names, summary_names), tree = metric_names(meta), contexts(meta)
    listed = re.findall(r"metric: (.*)\n +scope: (.*)", (folder / "metrics/default.yaml").read_text())
    assert sorted(listed) == sorted(summary_names.values())

    summary_at, thread_at = profiles.array(0, "QIB")
    assert profiles.get("QI", summary_at + 0x20) == (0, 1)
    id_tuple, flags = profiles.get("QI", thread_at + 0x20)
    count, kind = profiles.get("H6xB", id_tuple)
    names, _ = meta.get("QB", meta.sections[1].start)
    assert (flags, count, meta.text(meta.get("Q", names + 8 * kind)[0], 1)) == (0, 1, "THREAD")
    summary, thread = (
        {(context, known[metric]): value
         for (context, metric), value in profiles.block(at, "I4x", "IQ", "Hd").items()}
        for at, known in ((summary_at, summary_names), (thread_at, thread_names)))
    assert summary == thread == {
        (context, thread_names[metric]): value for context, at in enumerate(by_context.array(0, "QIB"))
        for (metric, profile), value in by_context.block(at, "H6x", "HQ", "Id").items() if profile == 1}

    figures, totals, sums = defaultdict(Counter), Counter(), Counter()
    for (context, (name, scope)), value in summary.items():
        value = round(value * 1e9) if name.endswith(" (sec)") else round(value)
        if scope == "function":
            figures[name.removesuffix(" (sec)")][tree[context][1]] += value
            sums[context, name] += value
        else:
            totals[context, name] = value
            if context:
                sums[tree[context][0], name] += value
    assert totals == sums
    return figures, {(stack, site) for _, stack, site in tree.values() if site}
