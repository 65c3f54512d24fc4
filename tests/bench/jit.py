#!/usr/bin/python3
"""usage: jit.py [PROCESSES]

Prints the stacks of 200 live node processes with bpftrace 0.27, with and without symcache.
Needs root, node, scripts/get-other-bpftrace, and about 8 GB of memory.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))
from support import READY_PROBE, SYMCACHE, WORK, wait_until  # noqa: E402

BPFTRACE = WORK / "bin/bpftrace-sid"
PEER_SECONDS = 60
WITH_TRACEFS = ["unshare", "-m", "sh", "-c",
                'mount -t tracefs none /sys/kernel/tracing; exec "$@"', "sh"]
# Each byte of input makes the process write, from a function that only its map names.
SIZE = 7
SCRIPT = f"""const fs = require('fs'), byte = Buffer.alloc(1);
function answerInNode() {{ fs.writeSync(1, '{'.' * SIZE}'); }}
do answerInNode(); while (fs.readSync(0, byte));"""


def start_nodes(nodes, count, folder):
    command = ["node", "--perf-basic-prof", "--interpreted-frames-native-stack", "-e", SCRIPT]
    for _ in range(count):
        nodes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      bufsize=0, cwd=folder))
        assert nodes[-1].stdout.read(SIZE)


def cpu_seconds(pid):
    return sum(int(Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[field])
               for field in (11, 12)) / os.sysconf("SC_CLK_TCK")


def measure(nodes, folder, prefix, stack="ustack"):
    """Seconds from Ctrl-C to exit, CPU seconds of those, peak MB, and stacks that are named."""
    our_pids = "".join(f"@node[{node.pid}] = 1; " for node in nodes)
    script = (f"BEGIN {{ {our_pids} }} tracepoint:syscalls:sys_enter_write /@node[pid]/ "
              f"{{ @[pid, {stack}] = count(); }} {READY_PROBE}")
    out = folder / "out"
    with out.open("w") as sink:
        tracer = subprocess.Popen([*WITH_TRACEFS, *prefix, BPFTRACE, "-B", "line", "-e", script],
                                  stdout=sink, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: "attached\n" in out.read_text(), "bpftrace to attach")
        for node in nodes:
            node.stdin.write(b".")
            assert node.stdout.read(SIZE)
        time.sleep(1)
        cpu, start = cpu_seconds(tracer.pid), time.perf_counter()
        tracer.send_signal(signal.SIGINT)
        while not (ended := os.wait4(tracer.pid, os.WNOHANG))[0]:
            if time.perf_counter() - start > PEER_SECONDS:
                os.kill(tracer.pid, signal.SIGKILL)
            time.sleep(0.002)
    except BaseException:
        tracer.kill()
        raise
    usage = ended[2]
    return (time.perf_counter() - start, usage.ru_utime + usage.ru_stime - cpu,
            usage.ru_maxrss / 1024, len(re.findall("answerInNode", out.read_text())))


def compare(nodes, folder):
    os.environ["SYMCACHE_DIR"] = str(folder / "cache")
    ours = [SYMCACHE, "run", "--"]
    results = {"no names": measure(nodes, folder, [], "ustack(raw)"),
               "symcache, cold": measure(nodes, folder, ours),
               "symcache, warm": measure(nodes, folder, ours),
               "stock": measure(nodes, folder, [])}
    for name, (wall, cpu, peak, named) in results.items():
        print(f"{name:15} {wall:6.2f} s, CPU {cpu:6.2f} s, {peak - results['no names'][2]:5.0f} MB "
              f"above the tracer's own, {named} of {len(nodes)} named"
              + (" (stopped)" if wall > PEER_SECONDS else ""))
    print(f"warm: {results['stock'][0] / results['symcache, warm'][0]:.0f} times as fast as stock")


def main(folder):
    nodes = []
    try:
        start_nodes(nodes, int(sys.argv[1]) if sys.argv[1:] else 200, folder)
        compare(nodes, folder)
    finally:
        for node in nodes:
            node.kill()
            node.wait()
            Path(f"/tmp/perf-{node.pid}.map").unlink(missing_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
