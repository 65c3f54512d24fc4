"""bpftrace with our patches, and stock bpftrace on the patched libbcc_bpf.so.0."""

import os
import re

import pytest

from patched import UPSTREAM, environment, patched
from support import (COUNT_STACKS, READY_PROBE, SPOT_PROBE, SYMCACHE, WITHOUT_FRAME_POINTERS,
                     Paused, Tracer, build, program, run)

pytestmark = pytest.mark.usefixtures("can_trace")


def tracing(folder, script=COUNT_STACKS, command=None, **settings):
    command = command or [patched("bpftrace")]
    return Tracer(folder, [*command, "-B", "line", "-e", script + READY_PROBE],
                  env=environment(**settings))


def check_two_programs_at_one_address(folder, command=None, **settings):
    """bpftrace's own cache would give the second the names of the first."""
    paths = [program(folder / name, name, "-no-pie", spot=spot)
             for spot, name in enumerate(["one", "two"])]
    with tracing(folder, command=command, **settings) as tracer:
        for path in paths:
            run(path)
            path.unlink()
    assert tracer.names(0)[:3] == ["one_inner", "one_outer", "main"]
    assert tracer.names(1)[:3] == ["two_inner", "two_outer", "main"]


@pytest.mark.parametrize("caching", [0, 1])
def test_names_deleted_programs_that_exited(tmp_path, caching):
    check_two_programs_at_one_address(tmp_path, BPFTRACE_CACHE_USER_SYMBOLS=caching)


def test_works_under_the_wrapper(tmp_path):
    check_two_programs_at_one_address(tmp_path, [SYMCACHE, "run", "--", patched("bpftrace")])


def test_stock_bpftrace_needs_only_the_patched_library(tmp_path, each_bpftrace):
    patched("bpftrace")
    check_two_programs_at_one_address(tmp_path, [each_bpftrace], LD_LIBRARY_PATH=UPSTREAM / "lib",
                                      SYMCACHE="on", BPFTRACE_CACHE_USER_SYMBOLS=1)


def test_names_the_command_that_it_starts(tmp_path):
    path = program(tmp_path / "child", "child", then="")
    out = run(patched("bpftrace"), "-e", SPOT_PROBE + "{ @[ustack(perf, 2)] = count(); }",
              "-c", path).stdout
    assert re.search(rf"\t[0-9a-f]+ child_inner\+\d+ \({path}\)\n\t[0-9a-f]+ child_outer\+", out)


@pytest.mark.parametrize("action", ['@[usym(reg("ip"))] = count();', "@ = func;", "@ = (1, func);"])
def test_records_for_a_script_with_symbols_but_no_stacks(tmp_path, action):
    path = program(tmp_path / "gone", "gone")
    with tracing(tmp_path, f"uprobe:{path}:gone_inner {{ {action} }}") as tracer:
        run(path)
    assert re.search(r"^@.*\bgone_inner\b", tracer.out, re.M), tracer.out


def test_records_nothing_for_a_script_without_user_symbols(tmp_path, cache_dir):
    with tracing(tmp_path, SPOT_PROBE + "{ @[kstack] = count(); }") as tracer:
        assert len(os.listdir(f"/proc/{tracer.process.pid}/task")) == 1
    assert not cache_dir.exists()


def test_records_only_the_scope_that_the_environment_gives(tmp_path):
    inside = program(tmp_path / "inside", "inside", spot=0)
    outside = program(tmp_path / "outside", "outside", spot=1)
    parent = Paused("sh", "-c", f"printf .; head -c1 >/dev/null; {inside}; true")
    with tracing(tmp_path, SYMCACHE_PID=parent.pid) as tracer:
        parent.finish()
        run(outside)
    assert tracer.names(0)[0] == "inside_inner"
    assert tracer.names(1)[0].startswith("0x")


def test_off_gives_the_stock_tool(tmp_path, cache_dir):
    with tracing(tmp_path, SYMCACHE="off") as tracer:
        run(program(tmp_path / "gone", "gone"))
    assert tracer.names() and all(re.fullmatch("0x[0-9a-f]+", frame) for frame in tracer.names())
    assert not cache_dir.exists()


@pytest.mark.parametrize("setting, name", [(0, "cc_inner()"), (1, "_Z8cc_innerv")])
def test_obeys_the_demangling_setting(tmp_path, setting, name):
    path = program(tmp_path / "cc", "cc", compiler="g++")
    with tracing(tmp_path, BPFTRACE_NO_CPP_DEMANGLE=setting) as tracer:
        run(path)
    assert tracer.names()[0] == name


def test_unwinds_without_frame_pointers(tmp_path):
    path = program(tmp_path / "lean", "lean", codegen=WITHOUT_FRAME_POINTERS)
    with tracing(tmp_path, SYMCACHE_UNWIND=1) as tracer:
        run(path)
    assert tracer.names()[:3] == ["lean_inner", "lean_outer", "main"]
    assert tracer.names()[-1] == "_start"


@pytest.mark.parametrize("stack", ["ustack", "kstack"])
def test_a_stack_that_was_never_taken_is_empty(tmp_path, bpftrace, stack):
    script = SPOT_PROBE + f'{{ printf("<%s>\\n", @saved[tid]); @saved[0] = {stack}; }}'
    path = program(tmp_path / "waker", "waker", then="")

    def messages(command):
        result = run(command, "-e", script, "-c", path)
        assert "<>" in result.stdout
        return result.stderr

    assert "stack id 0 (pid 0)" in messages(bpftrace)
    assert "stack" not in messages(patched("bpftrace")).replace("symcache:", "")


def test_lost_stacks_are_reported_once_with_their_count(tmp_path):
    """4096 stacks in 131072 slots have about 64 collisions."""
    path = build(tmp_path / "varied", """
        KEEP void descend(unsigned turns) {
            if (turns == 1) SPOT(0);
            else if (turns & 1) descend(turns >> 1);
            else descend(turns >> 1);
        }
        int main(void) { for (unsigned i = 0; i < 4096; i++) descend(4096 | i); }
    """)
    script = SPOT_PROBE + "{ @taken[@count] = ustack(16); @count++; }"
    with tracing(tmp_path, script) as tracer:
        run(path)
    empty = 4096 - len(re.findall(r"@taken\[\d+\]: \n +descend", tracer.out))
    assert 0 < empty < 200
    assert re.findall(r"(\d+) stack\(s\) could not be stored", tracer.err) == [str(empty)]
    assert "failed to look up" not in tracer.err
