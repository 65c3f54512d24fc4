import pytest

import crowd


@pytest.mark.parametrize("load, size, stacks", [
    (crowd.short_processes, 3000, 3000),
    (crowd.distinct_programs, 600, 1200),
    (crowd.many_mappings, 10000, 10000),
    (crowd.wrapping_pids, 1000, 1000),
])
def test_every_frame_is_named(tmp_path, bpftrace, load, size, stacks):
    verdicts, _ = load(tmp_path, bpftrace, size)
    assert set(verdicts) == {"right"}
    assert verdicts["right"] >= stacks * 0.9  # bpftrace 0.17 loses stacks that collide
