"""libbcc with bcc-patches/, and bcc's Python tools on it and under `symcache run`."""

import re
import shutil
import signal

import pytest

from patched import (UPSTREAM, QuietTool, bcc_environment, busy_program, environment,
                     leaking_program, patched, profile_to_the_end, sampling)
from support import (SYMCACHE, WITHOUT_FRAME_POINTERS, Paused, Tracer, build, calls, require, run,
                     wait_until)

pytestmark = pytest.mark.usefixtures("can_trace")


@pytest.fixture
def bcc_env(tmp_path_factory):
    return lambda **settings: bcc_environment(tmp_path_factory.getbasetemp(), **settings)


@pytest.fixture(params=["patched", "debian"])
def tool(request):
    """Gives the command for a Python tool: on the patched libbcc, or Debian's under the wrapper."""
    def command(name):
        if request.param == "patched":
            return [patched(f"{name}-bpfcc")]
        path = shutil.which(f"{name}-bpfcc", path="/usr/sbin")
        require(path, "bpfcc-tools is not installed")
        return [SYMCACHE, "run", "--", path]
    return command


@pytest.fixture
def called(tmp_path):
    """A program for Paused that calls gone_inner() once."""
    main = "int main(void) { pause_here(); gone_outer(); }"
    return build(tmp_path / "gone", calls("gone") + main)


def test_profile_names_a_deleted_program_that_exited(tmp_path, tool, bcc_env):
    path = busy_program(tmp_path / "gone", "gone")
    profile = profile_to_the_end(tmp_path, tool("profile"), Paused(path), delete=[path],
                                 env=bcc_env())
    assert profile.hottest()[-3:] == ("main", "gone_outer", "gone_inner")


def test_stackcount_names_a_deleted_program_that_exited(tmp_path, tool, bcc_env, called):
    process = Paused(called)
    with QuietTool(tmp_path, [*tool("stackcount"), "-p", process.pid, f"{called}:gone_inner"],
                   env=bcc_env()) as stackcount:
        process.finish()
        called.unlink()
    assert re.search(r"gone_inner.*\bmain\b", stackcount.out, re.S), stackcount.out + stackcount.err


def test_trace_names_a_deleted_program_that_exited(tmp_path, tool, bcc_env, called):
    process = Paused(called)
    with Tracer(tmp_path, [*tool("trace"), "-U", "-p", process.pid, f"{called}:gone_inner"],
                ready="FUNC", env=bcc_env()) as trace:
        # It prints at once, so hold it back until the process is gone.
        trace.process.send_signal(signal.SIGSTOP)
        process.finish()
        called.unlink()
        trace.process.send_signal(signal.SIGCONT)
        wait_until(lambda: trace.out.endswith("\n\n"), "the event")
    assert re.search(r"gone_inner\+0x0 \[gone\].*main\+0x[0-9a-f]+ \[gone\]", trace.out, re.S)


def test_memleak_names_a_deleted_program_that_exited(tmp_path, tool, bcc_env):
    path, libc = leaking_program(tmp_path)
    process = Paused(path)
    with QuietTool(tmp_path, [*tool("memleak"), "-p", process.pid, "-O", libc, "-o", 1, 1],
                   env=bcc_env()) as memleak:
        memleak.process.send_signal(signal.SIGSTOP)
        process.finish()
        path.unlink()
        memleak.process.send_signal(signal.SIGCONT)
        wait_until(lambda: re.search(r"4321 bytes.*\n.*\n.*\n", memleak.out), "the leak")
    assert re.search(r"leak_outer\+0x[0-9a-f]+ \[leak\]", memleak.out), memleak.out


def test_profile_unwinds_without_frame_pointers(tmp_path, bcc_env):
    path = busy_program(tmp_path / "lean", "lean", codegen=WITHOUT_FRAME_POINTERS)
    profile = profile_to_the_end(tmp_path, patched("profile-bpfcc"), Paused(path),
                                 env=bcc_env(SYMCACHE_UNWIND=1))
    assert profile.hottest()[1] == "_start"
    assert profile.hottest()[-3:] == ("main", "lean_outer", "lean_inner")


def test_patched_profile_works_under_the_wrapper(tmp_path, bcc_env):
    path = busy_program(tmp_path / "lean", "lean", codegen=WITHOUT_FRAME_POINTERS)
    command = [SYMCACHE, "run", "--unwind", "--", patched("profile-bpfcc")]
    profile = profile_to_the_end(tmp_path, command, Paused(path), delete=[path], env=bcc_env())
    assert profile.hottest()[-3:] == ("main", "lean_outer", "lean_inner")


def test_off_gives_the_stock_library(tmp_path, bcc_env, cache_dir):
    profile = profile_to_the_end(tmp_path, patched("profile-bpfcc"),
                                 Paused(busy_program(tmp_path / "gone", "gone")),
                                 env=bcc_env(SYMCACHE="off"))
    assert set(profile.hottest()) == {"gone", "[unknown]"}
    assert not cache_dir.exists()


def test_both_profile_tools_agree(tmp_path, bcc_env):
    process = Paused(build(tmp_path / "two", """
        #include <time.h>
        KEEP void burn(clock_t until) {
            while (clock() < until) for (volatile int i = 0; i < 1000000; i++) ;
        }
        KEEP void longer(void) { burn(CLOCKS_PER_SEC * 6 / 10); }
        KEEP void shorter(void) { burn(CLOCKS_PER_SEC); }
        int main(void) { pause_here(); longer(); shorter(); }
    """))
    with sampling(tmp_path / "c", patched("profile"), process.pid) as c, \
            sampling(tmp_path / "py", patched("profile-bpfcc"), process.pid, env=bcc_env()) as py:
        process.finish()
    hottest = c.folded().most_common(2)
    assert {stack[-2:] for stack, _ in hottest} == {("longer", "burn"), ("shorter", "burn")}
    for stack, count in hottest:
        # Python has no name for a frame that has only a module.
        same = tuple("[unknown]" if frame.startswith("[") else frame for frame in stack)
        assert py.folded()[same] == pytest.approx(count, rel=0.2)
    assert py.folded().total() == pytest.approx(c.folded().total(), rel=0.2)


def test_recording_starts_with_the_first_program_that_takes_user_stacks(bcc_env, called):
    script = """if True:
        import os, subprocess, sys
        from bcc import BPF
        def state():
            print(len(os.listdir("/proc/self/task")) > 1, os.path.exists(os.getenv("SYMCACHE_DIR")))
        b = BPF(text=b'''
            BPF_STACK_TRACE(stacks, 64);
            BPF_HASH(seen, int, u32);
            int kernel(void *ctx) { return stacks.get_stackid(ctx, 0); }
            int user(void *ctx) {
                int id = stacks.get_stackid(ctx, BPF_F_USER_STACK);
                u32 pid = bpf_get_current_pid_tgid() >> 32;
                return seen.update(&id, &pid);
            }''')
        b.load_func(b"kernel", BPF.KPROBE)
        list(b["seen"].items())
        state()
        b.attach_uprobe(name=sys.argv[1], sym=b"gone_inner", fn_name=b"user")
        subprocess.run([sys.argv[1]], input=b".", stdout=subprocess.DEVNULL)
        for id, pid in b["seen"].items():
            print(b.sym(next(b["stacks"].walk(id.value)), pid.value, True, True).decode())
        state()
    """
    result = run(patched("bcc-python"), "-c", script, called, env=bcc_env())
    assert result.stdout.splitlines() == ["False False", "gone_inner+0x0 [gone]", "True True"]


def test_a_tool_may_fork_after_it_has_loaded_libbcc(bcc_env):
    script = """if True:
        import ctypes, os
        from bcc import BPF
        address = ctypes.cast(ctypes.pythonapi.Py_Initialize, ctypes.c_void_p).value
        print(BPF.sym(address, os.getpid()).decode(), flush=True)
        parent = os.getpid()
        if os.fork():
            os.wait()
        else:
            print(BPF.sym(address, parent).decode(), BPF.sym(address, os.getpid()).decode())
    """
    result = run(patched("bcc-python"), "-c", script, env=bcc_env(SYMCACHE="on"))
    assert result.stdout.split() == ["Py_Initialize"] * 3


API_USER = r"""
    #include <cstdint>
    struct symbol { const char *name, *demangled, *module; uint64_t offset; };
    struct option { int use_debug_file, check_crc, lazy; uint32_t types; };
    extern "C" {
    void *bcc_symcache_new(int, option *);
    void bcc_free_symcache(void *, int);
    void bcc_symcache_refresh(void *);
    int bcc_symcache_resolve(void *, uint64_t, symbol *);
    int bcc_symcache_resolve_no_demangle(void *, uint64_t, symbol *);
    int bcc_symcache_resolve_name(void *, const char *, const char *, uint64_t *);
    void bcc_symbol_free_demangle_name(symbol *);
    KEEP void plain(void) { nap(); }
    KEEP void nameless(void) { nap(); }
    }
    namespace space { KEEP void mangled(int) { nap(); } }

    static void show(void *cache, uint64_t address) {
        for (auto resolve : {bcc_symcache_resolve, bcc_symcache_resolve_no_demangle}) {
            symbol s;
            memset(&s, 0xff, sizeof s);
            int status = resolve(cache, address, &s);
            printf("%d %s %s %d %s %lx\n", status, s.name ?: "-", s.demangled ?: "-",
                   s.name == s.demangled, s.module ?: "-", s.offset);
            bcc_symbol_free_demangle_name(&s);
        }
    }
    int main(int, char **argv) {
        option all = {1, 1, 0, 0xffff}, data_only = {1, 1, 0, 1 << 1}, no_debug = {0, 0, 1, 1 << 2};
        for (option *o : {(option *)nullptr, &all, &data_only, &no_debug}) {
            void *cache = bcc_symcache_new(getpid(), o);
            for (uint64_t address : {(uint64_t)plain, (uint64_t)plain + 3, (uint64_t)nameless + 3,
                                     (uint64_t)space::mangled + 3, (uint64_t)4096})
                show(cache, address);
            bcc_symcache_refresh(cache);
            uint64_t found = 0;
            int status = bcc_symcache_resolve_name(cache, argv[0], "plain", &found);
            printf("%d %lx\n", status, found);
            bcc_free_symcache(cache, getpid());
        }
    }
"""


@pytest.mark.parametrize("library", ["bcc", "bcc_bpf"])
def test_api_answers_as_the_stock_code_for_a_live_process(tmp_path, library, cache_dir):
    patched("bcc-python")
    user = build(tmp_path / "user", "#include <initializer_list>\n" + API_USER, "-no-pie",
                 f"-L{UPSTREAM}/lib", f"-l{library}", f"-Wl,-rpath,{UPSTREAM}/lib", compiler="g++")
    run("objcopy", "--strip-symbol=nameless", user)
    stock = run(user, env=environment(SYMCACHE="off")).stdout
    assert f"0 _ZN5space7mangledEi space::mangled(int) 0 {user} 3\n" in stock
    assert f"-1 - - 1 {user} 40" in stock
    assert run(user).stdout == stock
    assert cache_dir.exists()
