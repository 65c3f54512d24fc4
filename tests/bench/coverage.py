#!/usr/bin/python3
"""The share of leaf frames that get a name in a gcc build, beside perf on the same build."""

import os
import re
from collections import Counter

from harness import scratch_folder

from support import ROOT, SYMCACHE, WORK, run, trace

BUILDER = 61234  # a user id of its own, so that the probe samples nothing else
SCRIPT = f"profile:hz:499 /uid == {BUILDER}/ {{ @[0, ustack(1)] = count(); }}"


def kind(name, has_file):
    return "hex" if not has_file else "file only" if name.startswith("[") else "named"


def kind_of_frame(frame):
    return kind("[" if "|" in frame else frame, not frame.startswith("0x"))


def perf_leaves(data):
    """(pid, address, kind) of the innermost user frame of each sample."""
    samples = run("perf", "script", "-i", data, "-F", "pid,ip,sym,dso,uregs").stdout
    found = re.findall(r"^ *(\d+) *\n(?:\s*ffff.*\n)*\s*[0-9a-f]+ (.*) \((.*)\)\n(?:.+\n)*?"
                       r".*IP:0x([0-9a-f]+)", samples, re.M)
    return [(pid, address, kind(name, file != "[unknown]")) for pid, name, file, address in found]


def same_samples(recording, leaves):
    """Two samplers differ by chance, so symcache also names the very samples that perf took."""
    kinds = Counter()
    for pid in {pid for pid, _, _ in leaves}:
        addresses = [address for owner, address, _ in leaves if owner == pid]
        names = run(SYMCACHE, "resolve", "--from", recording, "--pid", pid, *addresses).stdout
        kinds.update(map(kind_of_frame, names.splitlines()))
    return kinds


def show(tool, leaves):
    total = sum(leaves.values())
    print(f"{tool}: {total} leaf frames, {1 - leaves['hex'] / total:.1%} placed in a file, "
          f"{leaves['named'] / total:.1%} named")


def compare(folder, bpftrace):
    build = ["setpriv", f"--reuid={BUILDER}", "sh", "-c", """
        for file in src/base/*.c src/object/*.c src/process/[a-o]*.c; do
            gcc -O2 -D_GNU_SOURCE -Isrc -Isrc/include -pipe -c $file -o /dev/null || exit
        done"""]
    with trace(folder, bpftrace, SCRIPT) as tracer:
        run(SYMCACHE, "record", "--pid", os.getpid(), "-o", "run.rec", "--",
            "perf", "record", "-q", "-g", "-N", "-F", "499", "-e", "cpu-clock", "--user-regs=ip",
            "-o", "perf.data", "--", *build, cwd=folder)
    ours = Counter()
    for frames, count in tracer.stacks():
        if frames:
            ours[kind_of_frame(frames[0])] += count
    theirs = perf_leaves(folder / "perf.data")
    show(run(bpftrace, "--version").stdout.strip() + " under symcache", ours)
    show("    perf on the same build", Counter(kind for _, _, kind in theirs))
    show("    symcache on perf's samples", same_samples(folder / "run.rec", theirs))


if __name__ == "__main__":
    with scratch_folder() as scratch:
        run("cp", "-r", ROOT / "libsymcache", scratch / "src")
        for tool in ["bpftrace", *sorted(WORK.glob("bin/bpftrace-*"), reverse=True)]:
            compare(scratch, str(tool))
