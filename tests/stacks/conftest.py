"""The same engines as in the profiler's tests."""
from profiler.conftest import auto, perf, profiler, timer  # noqa: F401
