from profiler.conftest import perf, profiler, timer  # noqa: F401
