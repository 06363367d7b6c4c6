import re

from support.programs import TESTS


def test_a_folder_includes_only_those_above_it_in_the_docs():
    layout = (TESTS.parent / "docs/how-it-works.md").read_text()
    folders = re.findall(r"^\| `((?:vmlinux|bpf|user)[\w/]*)/` \|", layout, re.M)
    sources = [path for top in ("bpf", "user") for path in (TESTS.parent / top).rglob("*.[ch]")]
    assert len(sources) > 100
    for source in sources:
        own = folders.index(str(source.parent.relative_to(TESTS.parent)))
        for folder in re.findall(r'^#include "(.*)/', source.read_text(), re.M):
            assert folders.index(folder) <= own, (source, folder)
