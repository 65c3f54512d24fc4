import json
import re
import subprocess

import pytest

from support import SYMCACHE, Paused, build, program, run


@pytest.fixture
def app(tmp_path):
    return program(tmp_path / "app", "app", "-g")


def symbol(path, name):
    """(address, size), as nm shows them."""
    found = re.search(rf"^(\w+) (\w+) . {name}$", run("nm", "-S", path).stdout, re.M)
    return int(found[1], 16), int(found[2], 16)


def resolve(*words, **options):
    return run(SYMCACHE, "resolve", *words, check=False, **options)


def test_addresses_read_alike_however_they_are_written(app):
    address = symbol(app, "app_outer")[0] + 10
    words = [f"{address:x}", f"0x{address:x}", f"0X{address:016X}"]
    assert resolve("--file", app, *words).stdout == "app_outer+10\n" * 3
    text = "\ufeff" + "\r\n\r\n  ".join(words)
    result = resolve("--file", app, input=text)
    assert (result.stdout, result.returncode) == ("app_outer+10\n" * 3, 0)


def test_past_the_end_of_a_symbol_only_the_file_is_known(tmp_path):
    app = program(tmp_path / "app", "app", "-falign-functions=256", codegen=["-O2"])
    end = sum(symbol(app, "app_inner"))
    assert resolve("--file", app, hex(end)).stdout == f"[app+{end:#x}]+0\n"


def test_a_bad_address_is_named_and_the_rest_are_resolved(app):
    good = f"{symbol(app, 'main')[0]:x}"
    result = resolve("--file", app, input=f"{good}\nxyz\n{'1' * 17}\n{good}\n")
    assert (result.stdout, result.returncode) == ("main+0\n" * 2, 1)
    assert "'xyz'" in result.stderr and "1" * 17 in result.stderr


def test_input_without_end_of_line_is_refused_quickly(app):
    with open("/dev/zero") as zeros:
        assert resolve("--file", app, stdin=zeros, timeout=20).returncode == 1


@pytest.mark.parametrize("words, status, message", [
    (["--file", "/no/such/file", "0"], 1, "/no/such/file: No such file"),
    (["--file", "/etc/passwd", "0"], 1, "/etc/passwd: not an ELF"),
    (["--file", "/dev/null", "0"], 1, "not a regular file"),
    (["--pid", "99999999", "0"], 1, "99999999"),
    (["--pid", "x"], 2, "'x'"),
    (["0"], 2, "usage"),
    (["--file", "/bin/sh", "--pid", "1"], 2, "usage"),
])
def test_errors(words, status, message):
    result = resolve(*words)
    assert (result.returncode, result.stdout) == (status, "") and message in result.stderr


@pytest.mark.parametrize("length", [300, 70000])
def test_input_ends_at_a_word_that_is_too_long(app, length):
    main = f"{symbol(app, 'main')[0]:x}"
    result = resolve("--file", app, input=f"{main}\n{main.zfill(length)}\n{main}\n")
    assert (result.returncode, result.stdout) == (1, "main+0\n") and "256 bytes" in result.stderr


def test_lines_as_text_and_json(tmp_path):
    app = build(tmp_path / "app", """volatile int sink;
        static inline __attribute__((always_inline)) void inlined(void) { sink = 1; }
        KEEP void outer(void) { inlined(); }
        int main(void) { outer(); }""", "-g", codegen=["-O2", "-fcf-protection=none"])
    address = hex(symbol(app, "outer")[0])
    assert (resolve("--lines", "--file", app, address).stdout
            == f"inlined+0 {app}.c:2 < outer+0 {app}.c:3\n")
    record = json.loads(resolve("--lines", "--json", "--file", app, address).stdout)
    assert (record["address"], record["name"], record["module"]) == (address, "outer", str(app))
    assert [(call["name"], call["line"]) for call in record["frames"]] == [("inlined", 2),
                                                                           ("outer", 3)]


@pytest.mark.parametrize("flags", [[], ["-m32"]])
def test_a_live_process_and_its_vdso(tmp_path, flags):
    app = Paused(build(tmp_path / "app", """
        int main(int argc, char **argv) {
            void *vdso = dlopen(sizeof(long) == 8 ? "linux-vdso.so.1" : "linux-gate.so.1", 1);
            FILE *out = fopen(argv[1], "w");
            fprintf(out, "%p %p 0x10", main, dlsym(vdso, "__vdso_time"));
            fclose(out);
            pause_here();
        }""", *flags), tmp_path / "addresses")
    (tmp_path / "app").unlink()
    out = resolve("--pid", app.pid, input=(tmp_path / "addresses").read_text()).stdout
    app.finish()
    assert re.fullmatch(r"main\+0\n(__vdso_)?time\+0\n0x10\n", out)


def test_each_answer_comes_before_the_next_question(app):
    with subprocess.Popen([SYMCACHE, "resolve", "--file", app], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, text=True) as process:
        print(f"{symbol(app, 'main')[0]:x}", file=process.stdin, flush=True)
        assert process.stdout.readline() == "main+0\n"
