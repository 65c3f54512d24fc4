"""profile, offcputime and memleak of libbpf-tools, built with bcc-patches/."""

import re

import pytest

from patched import (QuietTool, burner, busy_program, environment, leaking_program, patched,
                     profile_to_the_end, sampling)
from support import SYMCACHE, WITHOUT_FRAME_POINTERS, Paused, build

pytestmark = pytest.mark.usefixtures("can_trace")


@pytest.fixture
def profile():
    return patched("profile")


@pytest.mark.parametrize("wrapper", [[], [SYMCACHE, "run", "--"]], ids=["alone", "wrapped"])
def test_profile_names_a_deleted_program_that_exited(tmp_path, profile, wrapper):
    path = busy_program(tmp_path / "gone", "gone")
    tool = profile_to_the_end(tmp_path, [*wrapper, profile], Paused(path), delete=[path])
    assert tool.hottest()[-3:] == ("main", "gone_outer", "gone_inner")


def test_off_gives_the_stock_tool(tmp_path, profile, cache_dir):
    path = busy_program(tmp_path / "gone", "gone")
    tool = profile_to_the_end(tmp_path, profile, Paused(path), env=environment(SYMCACHE="off"))
    assert tool.hottest() == ("gone",)
    assert not cache_dir.exists()


def test_profile_names_a_library_that_was_upgraded(tmp_path, profile):
    old = build(tmp_path / "libwork.so", burner("old"), "-shared", "-fPIC")
    new = build(tmp_path / "new.so", burner("new"), "-shared", "-fPIC")
    process = Paused(build(tmp_path / "user", """
        void old_outer(void);
        int main(void) { pause_here(); old_outer(); }
    """, old))
    new.replace(old)
    tool = profile_to_the_end(tmp_path, profile, process)
    assert tool.hottest()[-3:] == ("main", "old_outer", "old_inner")
    assert "Could not open" not in tool.err


def test_profile_gives_the_module_where_there_is_no_symbol(tmp_path, profile):
    tool = profile_to_the_end(tmp_path, profile, Paused(busy_program(tmp_path / "bare", "x", "-s")))
    assert re.fullmatch(r"\[bare\+0x[0-9a-f]+\]", tool.hottest()[-1])


def test_profile_ignores_the_hosts_file_at_a_containers_path(tmp_path, profile):
    inside = busy_program(tmp_path / "inside", "right")
    host = busy_program(tmp_path / "app", "wrong")
    process = Paused("unshare", "-m", "sh", "-c", f"mount --bind {inside} {host} && exec {host}")
    tool = profile_to_the_end(tmp_path, profile, process, delete=[inside])
    assert tool.hottest()[-2:] == ("right_outer", "right_inner")
    assert "wrong" not in tool.out


def missed_share(folder, profile, path, *options):
    samples = profile_to_the_end(folder, profile, Paused(path), *options).folded()
    assert samples.total() > 200
    missed = sum(count for stack, count in samples.items() if "[Missed User Stack]" in stack)
    return missed / samples.total()


def test_profile_keeps_a_thousand_distinct_stacks(tmp_path, profile):
    path = build(tmp_path / "varied", """
        #include <time.h>
        KEEP void descend(unsigned turns) {
            if (turns == 1) for (volatile int i = 0; i < 100000; i++) ;
            else if (turns & 1) descend(turns >> 1);
            else descend(turns >> 1);
        }
        int main(void) {
            pause_here();
            for (unsigned i = 0; clock() < CLOCKS_PER_SEC; i++) descend(4096 | i % 4096);
        }
    """)
    assert missed_share(tmp_path, profile, path) < 0.01
    assert missed_share(tmp_path, profile, path, "--stack-storage-size", 64) > 0.1


def test_verbose_profile_survives_a_very_long_name(tmp_path, profile):
    name = "long" * 1000
    path = busy_program(tmp_path / "long", name)
    tool = profile_to_the_end(tmp_path, profile, Paused(path), "-v")
    assert re.search(r";0x[0-9a-f]{16} main\+0x[0-9a-f]+ \(\S*/long\+0x", tool.out)
    assert name[:2000] in tool.out


def test_profile_unwinds_without_frame_pointers(tmp_path, profile):
    path = busy_program(tmp_path / "lean", "lean", codegen=WITHOUT_FRAME_POINTERS)
    tool = profile_to_the_end(tmp_path, profile, Paused(path), env=environment(SYMCACHE_UNWIND=1))
    assert tool.hottest()[1] == "_start"
    assert tool.hottest()[-3:] == ("main", "lean_outer", "lean_inner")


def test_profile_reads_the_settings_of_symcache_run(tmp_path, profile):
    path = busy_program(tmp_path / "lined", "lined", "-g")
    tool = profile_to_the_end(tmp_path, profile, Paused(path),
                              env=environment(SYMCACHE_LINES=1, SYMCACHE_QUIET=1))
    assert re.fullmatch(r"lined_inner \(\S*lined\.c:2\)", tool.hottest()[-1])
    assert tool.err == ""


def test_profile_names_a_live_process_as_the_stock_code_does(tmp_path, profile):
    process = Paused(build(tmp_path / "live", burner("live") + """
        int main(void) { pause_here(); live_outer(); pause_here(); }
    """))
    with sampling(tmp_path / "on", profile, process.pid) as ours, \
            sampling(tmp_path / "off", profile, process.pid,
                     env=environment(SYMCACHE="off")) as stock:
        process.process.stdin.write(b".")
        process.process.stdin.flush()
        assert process.process.stdout.read(1) == b"."
    process.finish()
    assert ours.hottest()[-3:] == stock.hottest()[-3:] == ("main", "live_outer", "live_inner")


def test_offcputime_names_a_deleted_program_that_exited(tmp_path):
    path = build(tmp_path / "sleeper", """
        KEEP void sleep_inner(void) { nap(); }
        KEEP void sleep_outer(void) { sleep_inner(); }
        int main(void) { pause_here(); sleep_outer(); }
    """)
    process = Paused(path)
    with QuietTool(tmp_path, [patched("offcputime"), "-p", process.pid]) as tool:
        process.finish()
        path.unlink()
    assert re.search(r"^ +sleep_outer\n +main$", tool.out, re.M), tool.out + tool.err


def test_memleak_names_a_deleted_program_that_exited(tmp_path):
    path, libc = leaking_program(tmp_path)
    process = Paused(path)
    # It cuts the path of -O at 31 characters.
    command = [patched("memleak"), "-p", process.pid, "-O", f"./{libc.name}", "-o", 1, 1000]
    with QuietTool(tmp_path, command, cwd=tmp_path) as tool:
        process.finish()
        path.unlink()
        libc.unlink()
    assert "4321 bytes in 1 allocations" in tool.out, tool.out + tool.err
    assert re.search(rf"leak_outer\+0x[0-9a-f]+ \[{path}\]", tool.out)
