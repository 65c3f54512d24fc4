#!/usr/bin/python3
"""What recording costs the traced programs and the tracer, beside `perf record -e dummy`."""

import contextlib
import re
import statistics
import time
from pathlib import Path

from harness import scratch_folder

from support import COUNT_STACKS, SYMCACHE, Tracer, build, run, trace

ROUNDS = 15
TIMED = """
#include <spawn.h>
#include <time.h>
int main(int argc, char **argv) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int n = atoi(argv[1]); n--;) {
        pid_t pid;
        if (posix_spawn(&pid, "/bin/true", 0, 0, argv, 0) || wait(0) < 0) return 1;
    }
    for (volatile long n = atol(argv[2]); n--;) {}
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("%f", end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9);
}"""


def slowdowns(folder, timed):
    """bpftrace runs in every variant, since any system-call probe slows all system calls."""
    stock = ["env", "SYMCACHE=off", "bpftrace"]
    perf = ["perf", "record", "-q", "-a", "-e", "dummy", "-B", "-N", "-o", folder / "perf.data",
            "--", "sh", "-c", "echo attached; exec sleep 1000"]
    (folder / "perf").mkdir()
    variants = {"alone": lambda: [trace(folder, stock)],
                "symcache": lambda: [trace(folder, "bpftrace")],
                "perf record -e dummy": lambda: [trace(folder, stock),
                                                 Tracer(folder / "perf", perf)]}
    works = {"2,000 runs of /bin/true": (2000, 0), "a CPU-bound loop": (0, 1_000_000_000)}
    seconds = {(work, variant): [] for work in works for variant in variants}
    for turn in range(ROUNDS):
        names = list(variants)
        for variant in names[turn % 3:] + names[:turn % 3]:
            with contextlib.ExitStack() as running:
                for tool in variants[variant]():
                    running.enter_context(tool)
                time.sleep(0.5)
                for work, arguments in works.items():
                    seconds[work, variant].append(float(run(timed, *arguments).stdout))
    for (work, variant), times in seconds.items():
        ratios = [one / alone for one, alone in zip(times, seconds[work, "alone"])]
        low, median, high = statistics.quantiles(ratios)
        if variant != "alone":
            print(f"{work}, with {variant}: {median:.3f} times (quartiles {low:.3f}, {high:.3f})")


def start_up():
    command = ["bpftrace", "-e", COUNT_STACKS + "interval:us:100 { exit(); }"]
    extra = []
    for _ in range(2 * ROUNDS):
        times = [time.perf_counter()]
        for wrapper in ([], [SYMCACHE, "run", "--"]):
            run(*wrapper, *command)
            times.append(time.perf_counter())
        extra.append(times[2] - 2 * times[1] + times[0])
    print(f"start-up and exit, cache warm: {statistics.median(extra) * 1000:+.0f} ms")


def memory(folder, timed, runs=20000):
    def heap():
        status = Path(f"/proc/{tracer.process.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s*(\d+)", status)[1]) << 10

    with trace(folder, "bpftrace") as tracer:
        time.sleep(3)
        before = heap()
        run(timed, runs, 0)
        print(f"an exited process: {(heap() - before) / runs:.0f} bytes")


if __name__ == "__main__":
    with scratch_folder() as scratch:
        program = build(scratch / "timed", TIMED)
        memory(scratch, program)
        start_up()
        slowdowns(scratch, program)
