"""--args: what is shown is what the program passed, or is said to be unreadable."""

import pytest

from support.programs import program
from support.tracing import fnbpf, trace, trace_events

BUILDS = ["gcc -O0", "gcc -O2", "clang -O0", "clang -O2", "gcc -O2 -m32", "clang -O0 -m32", "gcc -O0 -m32"]


def arguments_of(options, build="gcc -O2", *command):
    events, _ = trace_events(options, program("arguments.c", build), *command)
    found = {}
    for event in events:
        if "args" in event:
            found.setdefault(event["function"].split(".")[0], {}).update(event["args"])
    return found


def is_unreadable(value):
    return isinstance(value, dict) and "unreadable" in value


@pytest.mark.parametrize("build", BUILDS)
def test_arguments_and_results_have_their_types(build, tmp_path):
    (tmp_path / "page").write_text("never touched")
    found = arguments_of("-f scalars -f mixed -f overwrites -f strings -f jumps -f cloned* --args", build,
                         tmp_path / "page")
    assert found["scalars"] == {"negative": -7, "byte": 200, "flag": True, "method": "PUT", "text": "hello",
                                "nothing": "NULL", "wide": 2**64 - 1, "last": -9, "ret": -5000}
    assert found["overwrites"] == {"first": 10, "second": 1000, "third": 30, "ret": 30 ^ 91 >> 3}
    assert found["strings"] == {
        "untouched": "never touched", "bad": {"unreadable": "cannot read 0x10"}, "at_the_edge": "xx",
        "endless": {"starts_with": "x" * 128}, "hostile": 'a"\\x1b[2J\\xff', "ret": "ok"}
    assert (found["mixed"]["after"], found["mixed"]["ret"]) == (6, 7)
    if "-m32" in build:
        assert found["mixed"]["ratio"] == 1.5
    else:
        assert "floating-point register" in found["mixed"]["ratio"]["unreadable"]
    assert found["jumps"]["text"] == "seven!!"
    assert found["jumps"]["ret"] == 7 or is_unreadable(found["jumps"]["ret"])
    assert found["cloned"]["kept"] == 5
    for name, value in ("constant", 12), ("unused", 3):
        assert found["cloned"][name] == value or is_unreadable(found["cloned"][name])


@pytest.mark.parametrize("build", BUILDS)
def test_fields_are_followed(build):
    expected = {
        "request->id": 41, "request->path": "/index", "request->header.name": "host",
        "request->header.urgent": 1, "request->header.delta": -3, "request->header.weight": 0.25,
        "request->next->id": 8, "request->ports[2]": 443, "*request->path": ord("/"),
        "request->next->path": "NULL", "request->next->next->id": {"unreadable": "cannot read 0x0"},
    }
    in_structs = {"pair.second": -4, "large.words[4]": 5}
    found = arguments_of(f"-f fields -f mixed --args=ret,{','.join(expected | in_structs)}", build)
    assert found["fields"] == expected | {"ret": "BROKEN"}
    assert found["mixed"] == in_structs | {"ret": 7}


def test_a_field_is_read_before_the_root_changes_it():
    assert arguments_of("-f clears --args=pair->second")["clears"] == {"pair->second": 2}


def test_formats_stand_in_for_debug_information():
    found = arguments_of("-f scalars --args=arg0:i32,arg1:u8,arg4:str,arg6:x,arg7:i16,ret", "gcc -O2 -g0")
    assert found["scalars"] == {"arg0": -7, "arg1": 200, "arg4": "hello", "arg6": "0xffffffffffffffff",
                                "arg7": -9, "ret": -5000}
    report = trace("-f scalars --args", program("arguments.c", "gcc -O2 -g0"))
    assert "--args=arg0:str" in report["notes"][0]


@pytest.mark.parametrize("build, expression, message", [
    ("gcc -O2", "req", 'there is no "req"; it has request, ret'),
    ("gcc -O2", "request->pth", 'request has no field "pth"; it has id, path, header, next, ports'),
    ("gcc -O2", "request->id->x", "request->id has no fields"),
    ("gcc -O2", "request:float", 'there is no format "float"'),
    ("gcc -O2", "request" + "->next" * 9, "reaches too far"),
    ("gcc -O2 -g0", "request", "no debug information"),
])
def test_a_wrong_expression_is_refused_with_the_choices(build, expression, message):
    result = fnbpf("-f", "fields", f"--args={expression}", "--", program("arguments.c", build))
    assert result.returncode == 1
    assert message in result.stderr
