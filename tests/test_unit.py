"""Runs each C test program."""
import pytest
from support import BUILD, run

pytestmark = pytest.mark.quick

PROGRAMS = sorted(str(path.relative_to(BUILD)) for path in BUILD.glob("tests/**/test-*")
                  if path.is_file())
assert PROGRAMS, "the tests are not built: run `make test`"


@pytest.mark.parametrize("program", PROGRAMS)
def test_program(built, scratch, program):
    result = run(built / program, status=None)
    if result.returncode == 77:
        pytest.skip(result.stdout.strip())
    assert result.returncode == 0, result.stdout + result.stderr
