"""How many threads are worth starting."""

import os
from math import ceil
from pathlib import Path


def allowed_cores() -> int:
    """Those that the process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = Path("/sys/fs/cgroup/cpu.max")
    quota, period = limit.read_text().split() if limit.exists() else ("max", "")
    return cores if quota == "max" else min(cores, ceil(int(quota) / int(period)))
