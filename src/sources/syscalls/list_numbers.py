"""Prints the system calls that the target's kernel headers know, as C initialisers.

Arguments: the header, and then the compiler's command.
"""

import re
import subprocess
import sys


def preprocess(compiler: list[str], text: str, flag: str) -> str:
    command = [*compiler, "-E", flag, "-x", "c", "-"]
    return subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE, check=True).stdout


def main(header: str, *compiler: str) -> None:
    include = f"#include <{header}>\n"
    macros = preprocess(list(compiler), include, "-dM")
    names = set(re.findall(r"^#define __NR_(\w+)", macros, re.MULTILINE))
    names -= {"syscalls", "arch_specific_syscall"}
    rows = "".join(f'[__NR_{name}] = "{name}",\n' for name in sorted(names))
    print(preprocess(list(compiler), include + rows, "-P").strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
