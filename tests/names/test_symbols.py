"""Symbols that lack a type or a size, or are very long."""
import platform
from pathlib import Path

import pytest
from small_programs import build, self_shares
from support import run

X86 = platform.machine() == "x86_64"
CALLER = {"app.c": """
void outer(long);
int main(void) { for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;) outer(1000000); }
"""}

# `outer` and `inner` count down from their argument; `again` and `done` are mere labels.
ASSEMBLY = """
.text
.globl outer
outer:  mov %rdi, %rax
again:  dec %rax
        jnz again
        call inner
        ret
inner:  dec %rdi
        jz done
        dec %rdi
        jnz inner
done:   ret
""" if X86 else """
.text
.globl outer
outer:  mov x1, x0
again:  subs x1, x1, 1
        b.ne again
        mov x2, x30
        bl inner
        ret x2
inner:  subs x0, x0, 1
        b.eq done
        subs x0, x0, 1
        b.ne inner
done:   ret
"""


def test_labels_are_told_from_local_functions(auto):
    Path("code.s").write_text(ASSEMBLY)
    build("gcc", CALLER, "code.s", "-Wa,--noexecstack")
    auto.record("./app")
    assert self_shares(auto.report()).keys() == {"outer", "inner"}


@pytest.mark.skipif(not X86, reason="NASM is for x86-64")
def test_nasm_with_names_given_afterwards(auto):
    Path("code.asm").write_text("""
%macro count_down 1
%%step: dec %1
        jnz %%step
%endmacro
global outer
outer:  mov rax, rdi
.first: count_down rax
.second: count_down rdi
        ret
section .note.GNU-stack noexec
""")
    run("nasm", "-felf64", "code.asm")
    Path("symbols").mkdir()
    build("gcc", CALLER, "code.o", output="symbols/app")
    auto.record("symbols/app")
    assert self_shares(auto.report()).keys() == {"outer"}

    run("strip", "symbols/app", "-o", "app")
    auto.record("./app")
    assert self_shares(auto.report("--symbols", "symbols")).keys() == {"outer"}


def test_a_function_without_a_size_does_not_claim_stripped_code_after_it(auto):
    build("gcc", {"app.c": """
__asm__(".text; .globl before; before: ret");
static APART void hidden(void) { BURN(250); }
int main(void) { hidden(); }
"""}, "-fno-toplevel-reorder", "-rdynamic")
    run("strip", "--strip-symbol=hidden", "app")
    auto.record("./app")
    assert [name[:6] for name in self_shares(auto.report())] == ["app+0x"]


def test_long_symbols(auto):
    wide = "".join(f"3c{n % 100:02}" for n in range(600))
    symbols = {
        "wide": f"_ZN2db5TableIJ{wide}EE4scanEv",
        "deep": f"_ZN2db4deepI{'P' * 16000}iEEvv",  # too deep for libiberty to print
        "cut": f"_ZN2db3cutIJ{wide * 10}EEEvv",  # longer than a recording keeps
        # Each parameter is a pair of the one before, which doubles the length every time.
        "huge": "_Z4huge1PIiiE" + "".join(
            f"S_IS{n}_S{n}_E" for n in "0123456789ABCDEFGHIJKLMNOPQRSTUVWXY"),
    }
    source = "".join(f'APART void {name}(void) __asm__("{symbol}");'
                     f"void {name}(void) {{ BURN({50 + n}); }}"
                     for n, (name, symbol) in enumerate(symbols.items()))
    build("gcc", {"app.c": source + "int main(void) { wide(); deep(); cut(); huge(); }"})
    auto.record("./app")
    arguments = ", ".join(f"c{n % 100:02}" for n in range(600))
    assert self_shares(auto.report()).keys() == {
        f"db::Table<{arguments}>::scan", "db::deep<...>", "db::cut<...>", "huge"}
    assert "db::Table<...>::scan" in auto("report").stdout
