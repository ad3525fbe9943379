"""C++ functions that DWARF knows by their last part alone."""
from pathlib import Path

from support import run

SOURCE = """
#define INLINE __attribute__((always_inline))
#define SPIN for (long i = 0; i < 300000000; i++) asm volatile("")
namespace shop {
namespace {
struct Cart { INLINE inline void total(); };
void Cart::total() { [&]() INLINE { SPIN; }(); }
}
INLINE static inline void pay() { [&]() INLINE { SPIN; }(); }
}
int main() { shop::Cart().total(); shop::pay(); }
"""


def test_inlined_functions_have_their_scopes(auto):
    Path("app.cc").write_text(SOURCE)
    run("g++", "-O2", "-g", "app.cc", "-o", "app")
    auto.shallow().record("./app", flags=["-q"])
    stacks = auto.stacks()
    for function in ("shop::(anonymous namespace)::Cart::total", "shop::pay"):
        assert stacks.share("main", function, function + "::{lambda}::operator()") > 0
