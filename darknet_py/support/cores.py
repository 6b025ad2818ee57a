"""How many threads are worth starting."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# Those of cgroup v2, and of v1.
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def allowed_cores() -> int:
    """Those that the process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # There is no such file, or no quota.
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            return min(cores, ceil(quota / period)) if quota > 0 else cores
    return cores
