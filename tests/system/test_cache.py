"""The cache directory: its command, its limit, its privacy, and what can go wrong with it."""

import contextlib
import os
import resource
import shutil
import subprocess
import time

import pytest

from elf_support import build_id, resolve, symbols
from support import SYMCACHE, build, program, require, run, wait_until

NOBODY = 65534


def cache(*words, **options):
    return run(SYMCACHE, "cache", *words, **options)


def listed():
    """The files of the indexes, most recently used first."""
    return [line.split()[-1] for line in cache("list").stdout.splitlines()[1:-1]]


def disk_usage(folder):
    return sum({s.st_ino: s.st_size for s in map(os.stat, folder.glob("v1/*"))}.values())


@pytest.fixture(scope="module")
def apps(tmp_path_factory):
    """60 programs; the nth has a function vNN_500 at .address, and an index of about 40 KB."""
    folder = tmp_path_factory.mktemp("apps")
    source = "".join(f'asm(".type vXX_{n},@function; vXX_{n}: nop; .size vXX_{n},1");\n'
                     for n in range(1500))
    model = build(tmp_path_factory.mktemp("model") / "app", source + "int main(void) {}")

    class Apps(list):
        address = symbols(model)["vXX_500"][0]

    apps = Apps(folder / f"app{n:02}" for n in range(60))
    for n, app in enumerate(apps):
        app.write_bytes(model.read_bytes().replace(b"vXX_", b"v%02d_" % n))
    time.sleep(0.03)  # until then the store does not trust their times
    return apps


def expect_name(apps, n, **options):
    """Returns what symcache said on standard error."""
    result = run(SYMCACHE, "resolve", "--file", apps[n], f"{apps.address:x}", **options)
    assert result.stdout == f"v{n:02}_500+0\n"
    return result.stderr


@contextlib.contextmanager
def small_disk(folder, size):
    require(os.geteuid() == 0, "mounting needs root")
    folder.mkdir()
    run("mount", "-t", "tmpfs", "-o", f"size={size},mode=700", "tmpfs", folder)
    try:
        yield
    finally:
        run("umount", folder)


def test_warm_list_verify_gc(tmp_path, cache_dir):
    assert "0 indexes" in cache("list").stdout and not cache_dir.exists()
    app = program(tmp_path / "tree/deep/app", "one", "-g")
    shutil.copy(app, tmp_path / "tree/deep/copy")
    os.mkfifo(tmp_path / "tree/fifo")
    (tmp_path / "tree/loop").symlink_to(".")
    assert "2 files indexed" in cache("warm", "--lines", tmp_path / "tree").stdout
    (row,) = cache("list").stdout.splitlines()[1:-1]
    assert row.split()[3:5] == ["names,lines", build_id(app)]
    assert "1 index checked, 0 damaged" in cache("verify").stdout
    assert "removed 0" in cache("gc").stdout
    assert "removed 1 index" in cache("gc", "--max-size", "0").stdout
    assert [path.name for path in cache_dir.glob("v1/*")] == ["usage"]


def test_bad_input_and_wrong_usage(tmp_path, apps):
    (tmp_path / "text").write_text("no program")
    result = cache("warm", tmp_path / "missing", tmp_path / "text", apps[0], check=False)
    assert result.returncode == 1 and listed() == [str(apps[0])]
    assert "missing: No such file" in result.stderr and "text: not an ELF" in result.stderr
    for words in [], ["mend"], ["warm"], ["list", "x"], ["list", "--lines"], ["gc", "--max-size=x"]:
        assert cache(*words, check=False).returncode == 2
    assert "usage:" in cache("gc", "--help").stdout


def test_verify_removes_what_is_damaged(cache_dir, apps):
    cache("warm", *apps[:3])
    entry = next(cache_dir.glob("v1/*.index"))
    before = entry.stat()
    entry.write_bytes(entry.read_bytes().replace(b"_500", b"_5oo"))
    os.utime(entry, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = cache("verify", check=False)
    assert result.returncode == 1 and "3 indexes checked, 1 damaged" in result.stdout
    assert "2 indexes checked, 0 damaged" in cache("verify").stdout


def test_the_limit_drops_the_least_recently_used(cache_dir, apps, monkeypatch):
    monkeypatch.setenv("SYMCACHE_MAX_SIZE", "300K")
    for n in range(1, 20):
        expect_name(apps, 0)
        expect_name(apps, n)
        assert disk_usage(cache_dir) <= 300 << 10
        if n == 1:
            favourite = os.open(next(cache_dir.glob(f"v1/*-{apps[0].stat().st_ino:x}-*")), 0)
    assert os.fstat(favourite).st_nlink == 2
    os.close(favourite)
    assert str(apps[19]) in listed() and str(apps[1]) not in listed()


def test_an_index_above_the_limit_stays_in_memory(cache_dir, apps, monkeypatch):
    monkeypatch.setenv("SYMCACHE_MAX_SIZE", "10K")
    assert "working in memory" in expect_name(apps, 0)
    assert not listed()


def test_it_is_private(cache_dir, apps):
    expect_name(apps, 0, umask=0)
    assert not any(path.stat().st_mode & 0o077 for path in [cache_dir, *cache_dir.rglob("*")])


@pytest.mark.parametrize("flaw", ["group", "world", "owner"])
def test_a_directory_that_others_can_write_is_refused(cache_dir, apps, flaw):
    cache_dir.mkdir()
    if flaw == "owner":
        require(os.geteuid() == 0, "only root can give a directory away")
        os.chown(cache_dir, NOBODY, NOBODY)
    else:
        cache_dir.chmod(0o770 if flaw == "group" else 0o1707)
    assert "another user" in expect_name(apps, 0)
    assert not list(cache_dir.iterdir())
    assert cache("list", check=False).returncode == 1


def test_a_link_that_leads_nowhere_is_reported(cache_dir, apps):
    cache_dir.symlink_to("nowhere")
    assert "working in memory" in expect_name(apps, 0)


def test_the_default_directory_of_a_user(tmp_path, monkeypatch):
    as_user = ["unshare", "--map-user=1000"] if os.geteuid() == 0 else []
    monkeypatch.delenv("SYMCACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path))
    for xdg, expected in ("", ".cache/symcache"), (str(tmp_path / "xdg"), "xdg/symcache"):
        monkeypatch.setenv("XDG_CACHE_HOME", xdg)
        run(*as_user, SYMCACHE, "cache", "warm", "/bin/true")
        assert list((tmp_path / expected).glob("v1/*.index"))


def test_a_full_disk(cache_dir, apps):
    with small_disk(cache_dir, "200K"):
        result = cache("warm", *apps[:10], check=False)
        assert result.returncode == 1 and result.stderr.count("No space left") == 1
        assert "working in memory" in expect_name(apps, 20)
        assert shutil.disk_usage(cache_dir).free > 0
        assert " 0 damaged" in cache("verify").stdout and listed()


def test_a_read_only_disk(cache_dir, apps):
    with small_disk(cache_dir, "1M"):
        expect_name(apps, 0)
        run("mount", "-o", "remount,ro", cache_dir)
        assert expect_name(apps, 0) == ""
        assert "Read-only" in expect_name(apps, 1)


def test_a_limit_on_file_size_does_not_kill(apps):
    assert "working in memory" in expect_name(
        apps, 0, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))


def test_removed_while_in_use(cache_dir, apps):
    expect_name(apps, 0)
    with subprocess.Popen([SYMCACHE, "resolve", "--file", apps[0]], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        wait_until(lambda: str(cache_dir) in open(f"/proc/{process.pid}/maps").read(), "the load")
        shutil.rmtree(cache_dir)
        assert process.communicate(f"{apps.address:x}")[0] == "v00_500+0\n"


def test_removed_while_being_filled(cache_dir, apps):
    with subprocess.Popen([SYMCACHE, "cache", "warm", *apps], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            shutil.rmtree(cache_dir, ignore_errors=True)
    assert process.returncode in (0, 1)
    cache("warm", *apps)
    assert "60 indexes checked, 0 damaged" in cache("verify").stdout


def test_killed_during_a_write(cache_dir, apps):
    require(shutil.which("strace"), "strace is not installed")
    killed = run("strace", "-o/dev/null", "-einject=write:signal=KILL:when=6",
                 SYMCACHE, "cache", "warm", apps[0], check=False)
    assert killed.returncode == -9 and list(cache_dir.glob("v1/draft-*")) and not listed()
    assert expect_name(apps, 0) == ""
    cache("gc")
    assert not list(cache_dir.glob("v1/draft-*")) and listed() == [str(apps[0])]


@pytest.mark.parametrize("limit", [1 << 30, 1 << 20])
def test_eight_writers_at_once(cache_dir, apps, monkeypatch, limit):
    monkeypatch.setenv("SYMCACHE_MAX_SIZE", str(limit))
    writers = [subprocess.Popen([SYMCACHE, "cache", "warm", *apps[n:], *apps[:n]],
                                stdout=subprocess.DEVNULL) for n in (0, 0, 0, 0, 10, 20, 30, 40)]
    assert [writer.wait() for writer in writers] == [0] * 8
    assert " 0 damaged" in cache("verify").stdout and not list(cache_dir.glob("v1/draft-*"))
    assert disk_usage(cache_dir) <= limit
    if limit == 1 << 30:
        assert sorted(listed()) == [str(app) for app in apps]
    for n in range(0, 60, 7):
        expect_name(apps, n)


def test_a_large_index_is_written_before_a_short_run_ends(tmp_path):
    app = build(tmp_path / "app", r"""
        asm(".altmacro; .macro one n; .type f\\n,@function; f\\n: nop; .size f\\n,1; .endm;"
            "n = 0; .rept 60000; one %n; n = n + 1; .endr; .noaltmacro");
        int main(void) {}""")
    assert resolve(app, symbols(app)["f59999"][0]) == ["f59999+0"]
    assert listed() == [str(app)]
