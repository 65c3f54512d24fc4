"""Asks `symcache resolve --file` about the addresses that binutils give."""

import re

from support import SYMCACHE, run


def symbols(path, *options):
    """name: (address, size), as nm shows them."""
    rows = [line.split() for line in run("nm", "-S", "--defined-only", *options, path)
            .stdout.splitlines()]
    return {row[-1]: (int(row[0], 16), int(row[1], 16) if len(row) == 4 else 0) for row in rows}


def resolve(path, *addresses, options=(), **popen_options):
    text = "".join(f"{address:x}\n" for address in addresses)
    return run(SYMCACHE, "resolve", *options, "--file", path, input=text,
               **popen_options).stdout.splitlines()


def build_id(path):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", path).stdout).group(1)


def split_debug(path, debug, *options):
    """Moves a program's symbols and DWARF to a file of their own."""
    debug.parent.mkdir(parents=True, exist_ok=True)
    run("objcopy", "--only-keep-debug", *options, path, debug)
    run("strip", path)
    return debug
