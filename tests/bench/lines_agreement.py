#!/usr/bin/python3
"""usage: lines_agreement.py [ELF...]

Compares names, lines and inlined calls with llvm-symbolizer-19 at 100,000 random code addresses:
in each given file, or else in libc and in a C++, a Rust and a stripped Go program. With
VERBOSE=1 it shows both answers for a case of each kind.
"""

import collections
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import lines_subjects
from lines_subjects import SYMCACHE, code_addresses, output_of

Frame = collections.namedtuple("Frame", "name file line")
UNKNOWN = Frame("", "", 0)
SHORTENED = "Go's table shortens the name"


def frame_of(name, file, line):
    """Go's DWARF has ./ before a file without a directory, and .abi0 after an assembly name."""
    return Frame(name.removesuffix(".abi0"), file.removeprefix("./") if line else "", line)


def demangled(names):
    """With the library that symcache uses, so that spelling does not count."""
    names = list(names)
    readable = output_of("c++filt", "-i", "--no-recurse-limit", input="\n".join(names))
    return dict(zip(names, readable.split("\n")))


def ask_symcache(path, questions):
    for line in output_of(SYMCACHE, "resolve", "--lines", "--json", "--file", path,
                          input=questions).splitlines():
        yield [frame_of("" if frame["name"][0] == "[" else frame["name"], frame.get("file", ""),
                        frame.get("line", 0)) for frame in json.loads(line)["frames"]] or [UNKNOWN]


def ask_llvm(path, questions):
    answers = [json.loads(line)["Symbol"] for line in output_of(
        "llvm-symbolizer-19", "--no-demangle", "--output-style=JSON", "--obj", path,
        input=questions).splitlines()]
    readable = demangled({frame["FunctionName"] for frames in answers for frame in frames})
    return [[frame_of(readable[frame["FunctionName"]], frame["FileName"], frame["Line"])
             for frame in frames] for frames in answers]


def read_symbols(path):
    """For each name, the (start, size) of the symbols that have it."""
    rows = re.findall(r"^(\w{8,}) (?:(\w{8,}) )?[TtWwi] (.+?)(?:@.*)?$",
                      output_of("nm", "-S", path), re.M)
    readable = demangled({name for _, _, name in rows})
    places = collections.defaultdict(set)
    for start, size, name in rows:
        places[readable[name].removesuffix(".abi0")].add((int(start, 16), int(size or "0", 16)))
    return places


def elide_brackets(name):
    return re.sub(r"\[.*\]", "[...]", name.replace("·", "."))


def compare(address, ours, theirs, places):
    """Whether the answers agree, and the kind of case."""
    if ours == theirs:
        return True, "the same"
    own, their = ours[-1].name, theirs[-1].name.split("@")[0]
    if ours[:-1] == theirs[:-1] and ours[-1][1:] == theirs[-1][1:]:
        if {start for start, _ in places[own]} & {start for start, _ in places[their]}:
            return True, "the same, under another name for that address"
    if len(theirs) == 1 and not theirs[0].line and ours[0].line:
        return False, "only symcache has a line"
    if not any(0 <= address - start < size for start, size in places[their]):
        if not own:
            return False, "llvm names a symbol that does not reach the address"
    if [elide_brackets(f.name) for f in ours] == [elide_brackets(f.name) for f in theirs]:
        if [frame[1:] for frame in ours] == [frame[1:] for frame in theirs]:
            return False, SHORTENED
        if [frame.file for frame in ours] == [frame.file for frame in theirs]:
            return False, "another line of the same file"
    if len(ours) > len(theirs) and ours[0][1:] == theirs[0][1:]:
        return False, "only symcache has an inlined call"
    return False, "other"


def check(title, path, twin):
    addresses = code_addresses(twin)
    questions = "".join(f"{address:#x}\n" for address in addresses)
    places = read_symbols(twin)
    kinds, examples = collections.Counter(), {}
    answers = ask_symcache(path, questions), ask_llvm(twin, questions)
    for case in zip(addresses, *answers, strict=True):
        kind = compare(*case, places)
        kinds[kind] += 1
        examples[kind] = case
    share = sum(count for (agrees, _), count in kinds.items() if agrees) / len(addresses)
    shortened = kinds[False, SHORTENED] / len(addresses)
    print(f"{title}: {share:.3%} agree")
    if shortened:
        print(f"  {share + shortened:.3%} with the names that the file holds only in part")
    for (agrees, kind), count in kinds.most_common():
        address, ours, theirs = examples[agrees, kind]
        print(f"{count:9} {kind}" + ("" if agrees else f", as at {address:#x}"))
        if not agrees and os.environ.get("VERBOSE"):
            print(f"{'':12}symcache {ours}\n{'':12}llvm     {theirs}")
    return share + shortened >= 0.999


def main(folder):
    os.environ["SYMCACHE_DIR"] = str(folder / "cache")
    os.environ.pop("DEBUGINFOD_URLS", None)
    if sys.argv[1:]:
        return all([check(path, path, path) for path in sys.argv[1:]])
    return all([check("libc", *lines_subjects.libc()), check("C++", *lines_subjects.cpp(folder)),
                check("Rust", *lines_subjects.rust(folder)),
                check("stripped Go", *lines_subjects.stripped_go(folder))])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
