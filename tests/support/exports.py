"""Opens each export in the tool that it is for, and returns the figures that the tool found."""

import json
import os
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from .programs import BUILD
from .tracing import run


def output_of(*command, **options):
    result = run(*command, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout[-2000:] + result.stderr
    return result.stdout


def unescaped(text):
    return re.sub(r"\\(.)", r"\1", text)


def folded(path):
    """Own time by stack."""
    stacks = {}
    for line in Path(path).read_text().splitlines():
        stack, value = re.fullmatch(r"(.*?)(?: [\d.]+)? (\d+)", line).groups()
        frames = tuple(re.sub(r"\\x(3b|20|23)", lambda code: chr(int(code[1], 16)), frame)
                       for frame in stack.split(";"))
        assert frames not in stacks
        stacks[frames] = int(value)
    return stacks


def pprof_text(path, *options):
    return output_of("go", "tool", "pprof", *options, path, env={"HOME": Path(path).parent} | os.environ)


def pprof(path):
    """For each sample type, its values by stack."""
    text = pprof_text(path, "-raw")
    heading, samples, locations = re.search(r"Samples:\n(.*?)\n(.*)Locations\n(.*)Mappings", text,
                                            re.S).groups()
    names = dict(re.findall(r"^ *(\d+): 0x0 M=\d+ (.*) \S*:\d+ s=0\(\)$", locations, re.M))
    figures = {word.split("/")[0]: Counter() for word in heading.split()}
    for values, stack in re.findall(r"^([ \d]+): ([ \d]+)$", samples, re.M):
        for totals, value in zip(figures.values(), values.split(), strict=True):
            totals[tuple(names[location] for location in reversed(stack.split()))] += int(value)
    return figures


def callgrind(path, *options):
    """For each event, its values by function."""
    text = output_of("callgrind_annotate", "--threshold=100", "--auto=no", "--show-percs=no", *options, path)
    events = re.search(r"Events shown: +(.*)", text)[1].split()
    figures = {event: Counter() for event in events}
    for line in text.split("file:function\n")[1].splitlines()[1:]:
        if row := re.fullmatch(r" *([\d,]+) +" * len(events) + r"[^:]*:(.*) \[.*\]", line):
            for event, value in zip(events, row.groups()):
                figures[event][row.groups()[-1]] += int(value.replace(",", ""))
    return figures


def dot(path):
    """What Graphviz drew: the lines in each box, each arrow's lines and colour, and the caption."""
    picture = ElementTree.fromstring(output_of("dot", "-Tsvg", path))[0]

    def lines(group):
        return [text.text.strip() for text in group.findall("{*}text")]

    def drawn(kind):
        return {group.find("{*}title").text: group for group in picture if group.get("class") == kind}

    boxes = {name: lines(group) for name, group in drawn("node").items()}
    arrows = {tuple(boxes[end][0] for end in name.split("->")):
              (lines(group), group.find("{*}path").get("stroke")) for name, group in drawn("edge").items()}
    return {box[0]: box[1:] for box in boxes.values()}, arrows, lines(picture)


def dot_size(path):
    """Boxes and arrows, without laying them out."""
    return tuple(map(int, output_of("gc", "-ne", path).split()[:2]))


def prometheus(path):
    """For each metric, its values by the values of its labels, without the target."""
    tool = BUILD / "tools/promtool"
    if "EMULATED" in os.environ:
        pytest.skip("promtool is too slow in a guest")
    text = Path(path).read_text()
    output_of(tool, "check", "metrics", input=text)
    metrics = {}
    for name, labels, value in re.findall(r"^fnbpf_(\w+){(.*)} (\S+)$", text, re.M):
        key = tuple(map(unescaped, re.findall(r'\w+="((?:\\.|[^"\\])*)"', labels)))[1:]
        assert key not in metrics.setdefault(name, {}), "a series comes twice"
        metrics[name][key] = float(value)
    return metrics


def report(path):
    return json.loads(Path(path).read_text())


def by_function(by_stack):
    totals = Counter()
    for stack, value in by_stack.items():
        totals[stack[-1]] += value
    return totals
