from pt.conftest import execution, machine, replay, rig  # noqa: F401
from targets.conftest import cgroup, family, perf, start  # noqa: F401
