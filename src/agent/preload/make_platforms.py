#!/usr/bin/env python3
"""Usage: make_platforms.py CPU_FAMILY FOLDER [STAMP]

Makes FOLDER/ownperf-platforms, beside the preloaded library; agent/channel/program.h says what for.
It has a folder for each value that glibc's loader gives to $PLATFORM. Those of this architecture
link to the library, and those of its 32-bit programs hold a library that is empty.

Without STAMP this is an install script, and FOLDER is relative to the prefix.
"""
import os
import struct
import sys
from pathlib import Path

LIBRARY = "libownperf-preload.so"

# For each family: its own platforms, the 32-bit ones, and their ELF machine and flags.
FAMILIES = {
    "x86_64": (["x86_64", "haswell", "xeon_phi"], ["i686", "i586"], 3, 0),
    "aarch64": (["aarch64"], ["v7l", "v8l"], 40, 0x5000000),
}

ET_DYN = 3
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_NULL, DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT = 0, 5, 6, 10, 11
READ_WRITE = 6
HEADER_SIZE, SEGMENT_SIZE, SYMBOL_SIZE = 52, 32, 16


def empty_library(machine: int, flags: int) -> bytes:
    """A 32-bit shared object with no code, whose only symbol and string are the null ones."""
    tables = HEADER_SIZE + 3 * SEGMENT_SIZE
    dynamic_at = tables + SYMBOL_SIZE
    dynamic = struct.pack("<10I", DT_STRTAB, tables, DT_STRSZ, 1, DT_SYMTAB, tables,
                          DT_SYMENT, SYMBOL_SIZE, DT_NULL, 0)

    def segment(kind: int, start: int, size: int, alignment: int) -> bytes:
        return struct.pack("<8I", kind, start, start, start, size, size, READ_WRITE, alignment)

    header = struct.pack("<16sHH5I6H", b"\x7fELF\1\1\1", ET_DYN, machine, 1, 0, HEADER_SIZE, 0,
                         flags, HEADER_SIZE, SEGMENT_SIZE, 3, 0, 0, 0)
    return (header + segment(PT_LOAD, 0, dynamic_at + len(dynamic), 1 << 16)
            + segment(PT_DYNAMIC, dynamic_at, len(dynamic), 4) + segment(PT_GNU_STACK, 0, 0, 16)
            + bytes(SYMBOL_SIZE) + dynamic)


def make_platforms(family: str, folder: Path) -> None:
    own, narrow, machine, flags = FAMILIES[family]
    for platform in own + narrow:
        path = folder / "ownperf-platforms" / platform / LIBRARY
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if platform in own:
            path.symlink_to(f"../../{LIBRARY}")
        else:
            path.write_bytes(empty_library(machine, flags))


def main(family: str, folder: str, stamp: str = "") -> None:
    os.umask(0o022)
    if stamp:
        make_platforms(family, Path(folder))
        Path(stamp).touch()
    elif os.path.isabs(folder):
        make_platforms(family, Path(os.environ.get("DESTDIR", "") + folder))
    else:
        make_platforms(family, Path(os.environ["MESON_INSTALL_DESTDIR_PREFIX"], folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
