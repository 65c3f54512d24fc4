"""symcache doctor, with each fault brought about."""

import os
import re
import shutil

import pytest

from support import SYMCACHE, build, require, run


def doctor(*wrapper, **settings):
    """The exit status, and for each subject its verdict and what is said of it."""
    result = run(*wrapper, SYMCACHE, "doctor", env=os.environ | settings, check=False)
    checks = re.findall(r"^(ok|note|FAIL) +(.{14})(.*(?:\n +fix: .*)?)", result.stdout, re.M)
    return result.returncode, {name.strip(): (verdict, text) for verdict, name, text in checks}


def test_a_machine_that_can_trace(bpftrace, cache_dir):
    status, checks = doctor()
    assert status == 0
    for subject in ("BPF", "perf events", "mapped files", "tracefs", "plugin", "bpftrace"):
        assert checks[subject][0] == "ok"
    assert checks["cache"] == ("ok", str(cache_dir)) and not cache_dir.exists()


def test_without_privileges(can_trace):
    require(shutil.which("setpriv"), "setpriv is not installed")
    require(int(open("/proc/sys/kernel/perf_event_paranoid").read()) > 0, "perf is open to all")
    status, checks = doctor("setpriv", "--bounding-set=-all", "--inh-caps=-all")
    assert status == 1
    assert [checks[name][0] for name in ("BPF", "perf events", "mapped files")] == [
        "FAIL", "FAIL", "note"]
    assert "fix:" in checks["perf events"][1]


@pytest.mark.parametrize("subject, setup, fix", [
    ("tracefs", "mount -t tmpfs none /sys/kernel", "mount -t tracefs"),
    ("--unwind", "mount -t tmpfs none /sys/kernel", "CONFIG_DEBUG_INFO_BTF"),
    ("processes", "true", "--pid=host"),
])
def test_in_a_container(can_trace, subject, setup, fix):
    _, checks = doctor("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c",
                       setup + ' && exec "$@"', "sh")
    assert checks[subject][0] == "note" and fix in checks[subject][1]


def test_a_cache_directory_that_cannot_be_used(tmp_path):
    (tmp_path / "file").touch()
    verdict, text = doctor(SYMCACHE_DIR=str(tmp_path / "file"))[1]["cache"]
    assert verdict == "note" and str(tmp_path / "file") in text and "SYMCACHE_DIR" in text


def test_a_copy_without_its_plugin(tmp_path):
    result = run(shutil.copy(SYMCACHE, tmp_path), "doctor", check=False)
    assert result.returncode == 1 and re.search(r"^FAIL +plugin", result.stdout, re.M)


def test_a_static_tracer(tmp_path):
    build(tmp_path / "bin/bpftrace", "int main(void) { return 0; }", "-static")
    verdict, text = doctor(PATH=str(tmp_path / "bin"))[1]["bpftrace"]
    assert verdict == "note" and "statically linked" in text
