"""What `make install` and `make deb` give: the program, its man page and the shells' completions."""

import os
import re
import shutil

import pytest

from support.programs import TESTS, program
from support.terminal import terminal
from support.tracing import fnbpf, run, waiting

PROJECT = TESTS.parent
OPTIONS = r"(?<![\w-])--[a-z]+"


def make(*arguments):
    result = run("make", "-s", "-C", PROJECT, *arguments, env=os.environ | {"MAKEFLAGS": ""})
    assert result.returncode == 0, result.stderr


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    staging = tmp_path_factory.mktemp("staging")
    make("install", f"DESTDIR={staging}", "PREFIX=/opt/tracer")
    return staging / "opt/tracer"


def test_the_version_is_the_changelogs_newest(prefix):
    newest = re.search(r"^## (\S+)", (PROJECT / "CHANGELOG.md").read_text(), re.M).group(1)
    assert run(prefix / "bin/fnbpf", "--version").stdout == f"fnbpf {newest}\n"


def test_uninstall_takes_all_and_only_its_own(tmp_path):
    staging = tmp_path / "two words"
    make("install", f"DESTDIR={staging}")
    assert "usr/local/share/doc/fnbpf/docs/guide.md" in files_in(staging)
    (staging / "usr/local/bin/other").touch()
    make("uninstall", f"DESTDIR={staging}")
    assert files_in(staging) == {"usr/local/bin/other"}


def test_the_package_runs_and_names_its_libraries(tmp_path):
    make("deb")
    package = PROJECT / "build" / f"fnbpf_{fnbpf('--version').stdout.split()[1]}_amd64.deb"
    run("dpkg-deb", "-x", package, tmp_path)
    assert {"usr/share/man/man1/fnbpf.1.gz", "usr/share/zsh/vendor-completions/_fnbpf"} <= files_in(tmp_path)
    assert "helper" in run(tmp_path / "usr/bin/fnbpf", "list", program("shapes.c")).stdout
    assert {"libbpf1", "libdw1"} <= set(run("dpkg-deb", "-f", package, "Depends").stdout.split())


def test_help_man_page_and_reference_have_the_same_options(prefix):
    page = run("man", "--warnings", "-l", prefix / "share/man/man1/fnbpf.1")
    assert page.stderr == ""
    in_help = set(re.findall(OPTIONS, fnbpf("--help").stdout))
    assert len(in_help) > 20
    assert set(re.findall(OPTIONS, page.stdout)) == in_help
    reference = (PROJECT / "docs/reference.md").read_text()
    assert set(re.findall(OPTIONS, reference.split("## Options")[1].split("\n\n")[1])) == in_help


def test_every_link_in_the_docs_leads_somewhere():
    pages = [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]
    for page in pages:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, file, anchor)


SHELLS = {
    "bash": ("bash --norc", "PS1='bash>'; . {}/share/bash-completion/completions/fnbpf"),
    "zsh": ("zsh -f", "fpath=({}/share/zsh/site-functions $fpath); autoload compinit; compinit -uD; "
                      "PS1='zsh>'"),
    "fish": ("fish --no-config --private", "set fish_autosuggestion_enabled 0; "
                                           "source {}/share/fish/vendor_completions.d/fnbpf.fish; "
                                           "function fish_prompt; echo 'fish>'; end"),
}


@pytest.fixture(params=SHELLS)
def completes(request, prefix, tmp_path):
    """Types a line into a real shell, presses Tab where it has a ^, and waits for the result."""
    start, set_up = SHELLS[request.param]
    with terminal(columns=200) as shell:
        shell.keys("-l", f"cd {tmp_path}; HOME={tmp_path} PATH={prefix}/bin:$PATH exec {start}\n")
        shell.wait_until(lambda screen: len(screen.strip().splitlines()) > 1)
        shell.keys("-l", set_up.format(prefix) + "; clear\n")
        shell.wait_until(lambda screen: screen.strip() == f"{request.param}>")

        def check(line, result):
            shell.keys("-l", line.replace("^", ""))
            shell.keys(*["Left"] * len(line.split("^")[1]), "Tab")
            shell.wait_for(result)
            shell.keys("C-e", "C-u", "C-l")
            shell.wait_until(lambda screen: screen.strip() == f"{request.param}>")
        yield check


def test_a_shell_completes_options_and_functions(completes, tmp_path, request):
    shutil.copy(program("shapes.c"), tmp_path)
    shutil.copy(program("objects.cpp"), tmp_path)
    (tmp_path / "before.fnb").touch()
    completes("fnbpf doc^", "fnbpf doctor")
    completes("fnbpf locks --conta^", "locks --container")
    completes("fnbpf --format perf^", "--format perfetto")
    completes("fnbpf --reads=ex^", "--reads=exact")
    completes("fnbpf report bef^", "report before.fnb")
    completes("fnbpf -o bef^", "-o before.fnb")
    completes("fnbpf -f main -- ./sha^", "-- ./shapes")
    if "fish" not in request.node.name:  # it shows a completion nothing after the cursor
        completes("fnbpf -f jumps_ins^ -- ./shapes", "-f jumps_inside ")
        completes("fnbpf -f geometry::Square::ar^ -- ~/objects", "-f geometry::Square::area ")
    with waiting(program("accesses.c"), "busy") as target:
        completes(f"fnbpf -p {target.pid} -f tests_a^", "-f tests_a_far_bit")
        completes(f"fnbpf --pid={target.pid} --leaf=libc:qsort_^", "--leaf=libc:qsort_r")


def test_a_completed_name_stays_text(completes, tmp_path):
    run("objcopy", "--redefine-sym", "sums=zany`>made`;$HOME", program("accesses.c"), tmp_path / "renamed")
    with waiting(tmp_path / "renamed", "busy") as target:
        completes(f"fnbpf -p {target.pid} -f zan^", "\\;\\$HOME")
    assert not (tmp_path / "made").exists()
