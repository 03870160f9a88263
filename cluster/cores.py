"""How many of the machine's cores this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """Return the fewest cores that the affinity mask and the control groups allow. `root` holds `proc` and `sys`.

    Ray alone ignores the mask, which `taskset`, Slurm and cpusets set, and every quota but a container's.
    """
    in_mask = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = filter(None, map(_quota, _control_groups(root)))
    return max(1, int(min([in_mask, *quotas])))


def _control_groups(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's CPU groups and of all their ancestors, whose quotas bind it too."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")  # version 2 names no controller
        group = PurePosixPath(name.lstrip("/"))
        yield from (mount / folder for folder in (group, *group.parents))


def _quota(group: Path) -> float | None:
    """Return the group's limit in cores, or None if it sets none."""
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = " ".join((group / file).read_text() for file in files).split()
        except OSError:
            continue
        return int(quota) / int(period) if quota.isdecimal() else None
    return None
