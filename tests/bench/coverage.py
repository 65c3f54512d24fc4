#!/usr/bin/python3
"""The share of leaf frames that get a name in a gcc build, beside perf on the same build."""

import re
from collections import Counter

from harness import scratch_folder

from support import ROOT, WORK, run, trace

BUILDER = 61234  # a user id of its own, so that the probe samples nothing else
SCRIPT = f"profile:hz:499 /uid == {BUILDER}/ {{ @[0, ustack(1)] = count(); }}"


def kind(name, has_file):
    return "hex" if not has_file else "file only" if name.startswith("[") else "named"


def perf_leaves(data):
    leaves = Counter()
    for sample in run("perf", "script", "-i", data, "-F", "ip,sym,dso").stdout.split("\n\n"):
        frames = re.findall(r"^\s*(?!ffff)[0-9a-f]+ (.*) \((.*)\)$", sample, re.M)
        if frames:
            leaves[kind(frames[0][0], frames[0][1] != "[unknown]")] += 1
    return leaves


def show(tool, leaves):
    total = sum(leaves.values())
    print(f"{tool}: {total} leaf frames, {1 - leaves['hex'] / total:.1%} placed in a file, "
          f"{leaves['named'] / total:.1%} named")


def compare(folder, bpftrace):
    build = ["setpriv", f"--reuid={BUILDER}", "sh", "-c", """
        for file in src/base/*.c src/process/[a-o]*.c src/cli/re*.c; do
            gcc -O2 -D_GNU_SOURCE -Isrc -Isrc/include -pipe -c $file -o /dev/null || exit
        done"""]
    with trace(folder, bpftrace, SCRIPT) as tracer:
        run("perf", "record", "-q", "-g", "-N", "-F", "499", "-e", "cpu-clock", "-o", "perf.data",
            "--", *build, cwd=folder)
    leaves = Counter()
    for frames, count in tracer.stacks():
        if frames:
            is_doubtful = "|" in frames[0]
            leaves[kind("[" if is_doubtful else frames[0], frames[0][:2] != "0x")] += count
    show(run(bpftrace, "--version").stdout.strip() + " under symcache", leaves)
    show("    perf on the same build", perf_leaves(folder / "perf.data"))


if __name__ == "__main__":
    with scratch_folder() as scratch:
        run("cp", "-r", ROOT / "libsymcache", scratch / "src")
        for tool in ["bpftrace", *sorted(WORK.glob("bin/bpftrace-*"), reverse=True)]:
            compare(scratch, str(tool))
