"""What every installed copy must be able to do."""
import json
import os
from pathlib import Path

from support import BUILD, ROOT, run

HERE = Path(__file__).parent


def profiles(command, program, *before):
    """The command samples with both engines."""
    for engine in ("perf", "timer"):
        run(*before, command, "record", "-o", engine, "--engine", engine, program, 200)
        report = json.loads(run(*before, command, "report", engine, "--json").stdout)
        assert report["engine"] == engine
        assert "sixty" in [function["name"] for function in report["functions"]]


def has_man_pages_and_completion(share, zsh="site-functions"):
    made = BUILD / "src/cli/reference"
    pages = [*made.glob("man1/*.1"), ROOT / "man/ownperf.3"]
    assert len(pages) > 16
    assert {f"{page.parent.name}/{page.name.removesuffix('.gz')}" for page in share.glob("man/*/*")
            } == {f"man{page.suffix[1:]}/{page.name}" for page in pages}
    for source, path in (("ownperf", "bash-completion/completions/ownperf"),
                         ("_ownperf", f"zsh/{zsh}/_ownperf"),
                         ("ownperf.fish", "fish/vendor_completions.d/ownperf.fish")):
        assert (share / path).read_text() == (made / source).read_text()


def needed_by(program):
    return [line.split()[1] for line in run("objdump", "-p", program).stdout.splitlines()
            if "NEEDED" in line]


def works(program, static, **environment):
    """A build of uses_core.c or uses_all.c, which check their own results."""
    assert run(program, env={**os.environ, **environment}).stdout == "ok\n"
    assert any("ownperf" in name for name in needed_by(program)) != static


def builds_with_pkg_config(root):
    [description] = root.glob("**/ownperf.pc")
    libraries = str(description.parents[1])
    prefix = next(root.glob("**/include/ownperf")).parents[1]

    def flags(*words):
        return run("pkg-config", f"--define-variable=prefix={prefix}", "--cflags", "--libs", *words,
                   env={**os.environ, "PKG_CONFIG_PATH": str(description.parent)}).stdout.split()

    for compiler, language in (("cc", "c"), ("c++", "c++")):
        build = [compiler, "-Wall", "-Wextra", "-Werror", "-x", language]
        run(*build, HERE / "uses_core.c", *flags("ownperf-core"))
        works("./a.out", False, LD_LIBRARY_PATH=libraries)
        run(*build, HERE / "uses_core.c", "-static", *flags("--static", "ownperf-core"))
        works("./a.out", True)
        run(*build, HERE / "uses_all.c", *flags("ownperf"))
        works("./a.out", False, LD_LIBRARY_PATH=libraries)
        ours_static = [f"-Wl,-Bstatic,{flag},-Bdynamic" if flag.startswith("-lownperf") else flag
                       for flag in flags("--static", "ownperf") if "push-state" not in flag]
        run(*build, HERE / "uses_all.c", *ours_static)
        works("./a.out", True)


def builds_with_cmake(root):
    prefix = next(root.glob("**/include/ownperf")).parents[1]
    run("cmake", "-G", "Ninja", "-S", HERE, "-B", "cmake", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("ninja", "-C", "cmake")
    for target in ("core", "core-static", "ownperf", "ownperf-static"):
        for language in ("c", "cpp"):
            works(f"cmake/{target}-{language}", target.endswith("static"))
