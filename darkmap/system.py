"""The CPU cores and memory that are available to this process."""

import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def get_usable_core_count() -> int:
    """Return the number of cores that CPU affinity and cgroup quotas allow."""
    core_limits = [os.process_cpu_count() or 1]
    for cgroup in _list_cgroups("cpu"):
        quota_and_period = _read_limits(cgroup, "cpu.max") or _read_limits(
            cgroup, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if quota_and_period:
            core_limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(core_limits)


@contextmanager
def create_thread_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose pending tasks are cancelled when the block exits, as after Ctrl-C."""
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def get_available_memory() -> int:
    """Return the number of bytes of free memory, within any cgroup limit."""
    import psutil

    available_sizes = [psutil.virtual_memory().available]
    for cgroup in _list_cgroups("memory"):
        limits = _read_limits(cgroup, "memory.max") or _read_limits(cgroup, "memory.limit_in_bytes")
        if limits:
            # The page cache also counts against the limit, but the kernel evicts it on demand.
            statistics = _read_kernel_file(cgroup / "memory.stat")
            usage = re.search(r"^(?:anon|total_rss) (\d+)", statistics, re.MULTILINE)
            available_sizes.append(max(limits[0] - int(usage[1] if usage else 0), 0))
    return min(available_sizes)


def _list_cgroups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup for `controller` and its ancestors, in cgroup v2 and v1."""
    pattern = rf"^\d+:((?:\w+,)*{controller}(?:,\w+)*)?:/(.*)"
    memberships = _read_kernel_file(_CGROUP_MEMBERSHIP_FILE)
    for controllers, path in re.findall(pattern, memberships, re.MULTILINE):
        root = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
        yield from (root / cgroup for cgroup in (Path(path), *Path(path).parents))


def _read_limits(cgroup: Path, *file_names: str) -> list[int]:
    """Return the integers in the files of `cgroup`, or [] if they set no limit ("max" or -1)."""
    with suppress(ValueError):
        limits = [
            int(field) for name in file_names for field in _read_kernel_file(cgroup / name).split()
        ]
        if min(limits) > 0:
            return limits
    return []


def _read_kernel_file(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
