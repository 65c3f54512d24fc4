"""bcc's and bpftrace's own symbol tests, on the patched builds."""

import os
import shutil
import subprocess

import pytest

from patched import UPSTREAM, environment, patched
from support import WORK, require, run

pytestmark = pytest.mark.usefixtures("can_trace")

BCC = WORK / "upstream/bcc"
BPFTRACE_TESTS = WORK / "upstream/bpftrace/source/tests"


def test_bcc_c_api(tmp_path):
    patched("bcc-python")
    tests = BCC / "build/tests/cc/test_libbcc_no_libbpf"
    require(tests.exists(), "bcc's tests are not built: run scripts/build-upstream --tests")
    # A file, not a pipe, as the tests leave sleeping children behind.
    with (tmp_path / "out").open("w") as out:
        status = subprocess.run([tests, "[c_api],[c-api]"], stdout=out, stderr=out, timeout=300,
                                env=environment(LD_LIBRARY_PATH=f"{UPSTREAM}/lib:{tests.parent}"))
    report = (tmp_path / "out").read_text()
    assert status.returncode == 0, report
    assert "test cases" in report


def test_bcc_debuginfo(tmp_path):
    """Its other two cases look up a name in a PIE, which fails unpatched too."""
    python = patched("bcc-python")
    for name in "test_debuginfo.py", "utils.py", "dummy.cc":
        shutil.copy(BCC / "source/tests/python" / name, tmp_path)
    # Its utils.py imports this for the network tests.
    (tmp_path / "pyroute2.py").write_text("NSPopen = object\n")
    require(os.path.isdir("/usr/lib/debug"), "there is no /usr/lib/debug")
    with_own_debug_dir = 'mount -t tmpfs none /usr/lib/debug && exec "$@"'
    result = run("unshare", "-m", "sh", "-c", with_own_debug_dir, "-",
                 python, "test_debuginfo.py", "TestKSyms", "TestDebuglink.test_resolve_addr",
                 "TestBuildid.test_resolve_name", cwd=tmp_path)
    assert "Ran 4 tests" in result.stderr


@pytest.mark.parametrize("case", ["call.usym", "builtin.func_uprobe"])
def test_bpftrace_runtime(tmp_path, case):
    bpftrace = patched("bpftrace")
    shutil.copytree(BPFTRACE_TESTS / "runtime", tmp_path / "runtime")
    (tmp_path / "runtime/engine/cmake_vars.py").write_text("LIBBCC_BPF_CONTAINS_RUNTIME = True\n")
    (tmp_path / "testprogs").mkdir()
    run("gcc", "-g", "-O0", BPFTRACE_TESTS / "testprogs/uprobe_negative_retval.c",
        "-o", tmp_path / "testprogs/uprobe_negative_retval")
    result = run("/usr/bin/python3", "runtime/engine/main.py", "--filter", case, cwd=tmp_path,
                 env=environment(BPFTRACE_RUNTIME_TEST_EXECUTABLE=bpftrace.parent))
    assert "[  PASSED  ] 1 tests" in result.stdout
