"""`symcache run` on a tracer that it cannot hook.

Debian has no static bpftrace. A static program that starts the real one without the
plugin is the same to symcache: it sees a static file, and then bpftrace's own output.
"""

import os
import pty
import subprocess

import pytest

from support import SPOT_PROBE, SYMCACHE, build, program, run, trace, wait_until


@pytest.fixture
def static_bpftrace(tmp_path, each_bpftrace):
    return build(tmp_path / "static-bpftrace", f"""
        int main(int argc, char **argv) {{
            unsetenv("LD_PRELOAD");
            return execv("{each_bpftrace}", argv);
        }}""", "-static")


def test_its_output_is_named_and_that_is_said(tmp_path, static_bpftrace):
    app = program(tmp_path / "app", "app")
    with trace(tmp_path, static_bpftrace) as tracer:
        run(app)
        app.unlink()
    assert tracer.names()[:3] == ["app_inner", "app_outer", "main"]
    assert tracer.status == 0 and "cannot hook" in tracer.err and "statically" in tracer.err


def test_output_is_named_as_it_comes(tmp_path, static_bpftrace):
    app = program(tmp_path / "app", "app", then="")
    script = SPOT_PROBE + " { @[0, ustack] = count(); } interval:ms:500 { print(@); }"
    with trace(tmp_path, static_bpftrace, script) as tracer:
        run(app)
        wait_until(lambda: "app_inner+" in tracer.out, "a name while the tracer runs")


def test_a_terminal_stays_a_terminal(tmp_path):
    app = build(tmp_path / "app", 'int main(void) { printf("%d\\n", isatty(1)); return 3; }',
                "-static")
    ours, theirs = pty.openpty()
    result = subprocess.run([SYMCACHE, "run", app], stdout=theirs, stderr=subprocess.PIPE,
                            text=True, timeout=60)
    assert (os.read(ours, 100), result.returncode) == (b"1\r\n", 3)
    assert "output:" not in result.stderr


def test_what_the_tracer_leaves_running_does_not_hold_it_up(tmp_path):
    app = build(tmp_path / "app", "int main(void) { if (!fork()) pause_here(); }", "-static")
    with subprocess.Popen([SYMCACHE, "run", app], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        assert process.wait(timeout=30) == 0
        assert process.communicate(b".")[0] == b"."
