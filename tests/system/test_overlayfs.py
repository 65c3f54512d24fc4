"""Files on overlayfs, whose identity differs between kernels and changes when one is written."""

import re
import shutil
from contextlib import contextmanager

import pytest

from support import Paused, build, calls, program, run, trace, wait_until


def chain(name):
    return [f"{name}_inner", f"{name}_outer", "main"]


def assert_named_or_nameless(tracer, name):
    innermost = tracer.names()[0]
    assert name in innermost.split("|") or re.match(r"0x|\[", innermost), tracer.out + tracer.err


@pytest.fixture(params=["one_file_system", "several", "several_with_xino"])
def overlay(request, tmp_path, can_trace):
    """Mounts top/ over base/. Linux 6.1 reports the inode below, which stat() may not show."""
    for name in "top", "base", "upper", "work", "merged":
        (tmp_path / name).mkdir()
    if request.param != "one_file_system":
        for layer in "top", "base":
            run("mount", "-t", "tmpfs", "tmpfs", tmp_path / layer)
    xino = "on" if request.param.endswith("xino") else "off"

    @contextmanager
    def mounted():
        run("mount", "-t", "overlay", "overlay", "merged", "-o",
            f"lowerdir=top:base,upperdir=upper,workdir=work,xino={xino}", cwd=tmp_path)
        yield tmp_path / "merged"
        # Any tracer on this machine may hold one of its files for a moment.
        wait_until(lambda: run("umount", tmp_path / "merged", check=False).returncode == 0,
                   "the overlay to be free")

    yield mounted
    run("umount", "--lazy", *(tmp_path / name for name in ("merged", "top", "base")), check=False)


def test_lower_copied_up_and_deleted_programs(bpftrace, tmp_path, overlay):
    names = ["lower", "copied_up", "daemon"]
    program(tmp_path / "base/app", "hidden", spot=0)
    program(tmp_path / "top/app", "lower", spot=0)
    replacement = program(tmp_path / "replacement", "copied_up", spot=1)
    build(tmp_path / "base/daemon",
          calls("daemon", 2) + "int main(void) { pause_here(); daemon_outer(); }")
    with overlay() as merged:
        daemon = Paused(merged / "daemon")
        (merged / "daemon").unlink()
        with trace(tmp_path, bpftrace) as tracer:
            run(merged / "app")
            shutil.copyfile(replacement, merged / "app")
            run(merged / "app")
            (merged / "app").unlink()
            daemon.finish()
    assert [tracer.names(spot)[:3] for spot in range(3)] == [chain(name) for name in names]


def test_library_overwritten_under_a_running_process(bpftrace, tmp_path, overlay):
    """The process keeps the lower file, while its path and its map_files lead to the upper."""
    build(tmp_path / "base/lib.so", calls("old"), "-shared", "-fPIC")
    replacement = build(tmp_path / "new.so", calls("new"), "-shared", "-fPIC")
    with overlay() as merged:
        app = Paused(build(tmp_path / "app", "void old_outer(void);"
                           "int main(void) { pause_here(); old_outer(); }", merged / "lib.so"))
        shutil.copyfile(replacement, merged / "lib.so")
        with trace(tmp_path, bpftrace) as tracer:
            app.finish()
    assert_named_or_nameless(tracer, "old_inner")
