"""The cores and memory that this process may use: the machine's, or less in a container."""

from __future__ import annotations

import functools
import math
import os
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota(_ROOT)))


def usable_memory() -> float:
    """The memory in bytes; infinite on Windows, which does not overcommit: there an allocation fails by itself."""
    if not hasattr(os, "sysconf"):
        return math.inf
    return min(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), _memory_limit(_ROOT))


def check_fits(n_bytes: float, result: str, alternative: str) -> None:
    """Refuse a result that cannot fit, before the work starts."""
    if n_bytes > (memory := usable_memory()):
        sizes = f"{n_bytes / 1e9:,.1f} GB, and this process may use {memory / 1e9:,.1f} GB"
        raise MemoryError(f"{result} would need {sizes}; {alternative}")


@functools.cache
def _cpu_quota(root: Path) -> float:
    names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # both numbers in one file, or in two
    pairs = filter(None, (_words(group, *names) for group in _groups(root, "cpu")))
    return min((int(pair[0]) / int(pair[-1]) for pair in pairs if pair[0].isdigit()), default=math.inf)


@functools.cache
def _memory_limit(root: Path) -> float:
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [word for group in _groups(root, "memory") for word in _words(group, *names)]
    return min((int(limit) for limit in limits if limit.isdigit()), default=math.inf)


def _groups(root: Path, controller: str) -> list[Path]:
    """The folders of this process's control group and of those above it, in cgroup v1 or v2. Each may set a limit."""
    folders = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = root / "sys/fs/cgroup" / (controllers and controller)
            group = PurePosixPath(name.lstrip("/"))
            folders += [mount / each for each in (group, *group.parents)]
    return folders


def _words(folder: Path, *names: str) -> list[str]:
    return [word for name in names for word in _text(folder / name).split()]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
