"""scripts/build-upstream: its messages, and that its work is reused."""

import shutil

import pytest

from patched import UPSTREAM, environment, patched
from support import BUILD, ROOT, WORK, run

SCRIPT = ROOT / "scripts/build-upstream"


@pytest.fixture(autouse=True)
def has_been_built():
    patched("bpftrace")


def failure(work, *arguments):
    result = run(SCRIPT, *arguments, check=False,
                 env=environment(SYMCACHE_WORK=work, SYMCACHE_BUILD=BUILD))
    return result.returncode, result.stderr


def test_wrong_usage(tmp_path):
    assert "--bpftrace DIR" in run(SCRIPT, "--help").stdout
    assert failure(tmp_path, "--nonsense")[0] == 2
    assert failure(tmp_path, "--bcc")[0] == 2


def test_a_directory_that_is_no_source_tree(tmp_path):
    status, message = failure(tmp_path, "--bcc", tmp_path)
    assert status == 1 and f"{tmp_path} is not a source tree" in message


def test_a_tarball_with_another_hash(tmp_path):
    tarball = tmp_path / "upstream/tarballs/bpfcc_0.35.0+ds.orig.tar.xz"
    tarball.parent.mkdir(parents=True)
    tarball.write_text("cut short")
    status, message = failure(tmp_path)
    assert status == 1 and f"{tarball} does not have the sha256" in message


def test_a_mirror_without_the_tarball(tmp_path, monkeypatch):
    apt_get = tmp_path / "apt-get"
    apt_get.write_text(f"""#!/bin/sh
        [ "$1" = indextargets ] && echo file:{tmp_path}/mirror || exec /usr/bin/apt-get "$@"
    """)
    apt_get.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    status, message = failure(tmp_path)
    assert status == 1 and "cannot get bpfcc_0.35.0+ds.orig.tar.xz" in message
    assert f"put it in {tmp_path}/upstream/tarballs" in message


def test_a_patch_that_does_not_apply_leaves_the_users_tree_alone(tmp_path):
    tree = tmp_path / "bcc"
    tree.mkdir()
    (tree / "CMakeLists.txt").write_text("project(other)\n")
    status, message = failure(tmp_path, "--bcc", tree)
    assert status == 1
    assert "bcc-patches/0001-" in message and f"does not apply to {tree}" in message
    assert [path.name for path in tree.iterdir()] == ["CMakeLists.txt"]


def test_a_checkout_elsewhere_reuses_the_work_and_runs_on_its_own_library(tmp_path):
    clone = tmp_path / "clone"
    for part in "scripts", "bcc-patches", "bpftrace-integration", "libsymcache":
        shutil.copytree(ROOT / part, clone / part, copy_function=shutil.copy)
    library = clone / "build/lib/libsymcache.so.0"
    library.parent.mkdir(parents=True)
    shutil.copy(BUILD / "lib/libsymcache.so.0", library)

    result = run(clone / "scripts/build-upstream", env=environment(SYMCACHE_WORK=WORK),
                 timeout=3600)
    assert "Building" not in result.stderr and "Linking" not in result.stderr
    for name in "bin/bpftrace", "bin/profile", "lib/libbcc.so.0":
        built = clone / "build/upstream" / name
        assert built.read_bytes() == (UPSTREAM / name).read_bytes()
        found = run("ldd", built).stdout.split("libsymcache.so.0 => ")[1].split()[0]
        assert library.samefile(found)
