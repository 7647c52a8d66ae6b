"""The guard that refuses work too large for the memory at hand before any of it is done."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

import psutil

#: The share of the memory at hand that one job may ask for.
MEMORY_SHARE = 0.75


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise ``MemoryError`` if a job needs over three quarters of the memory at hand.

    That is the least of the physical memory, the limits of the process's control groups, and what
    its resource limits leave.

    Parameters
    ----------
    n_bytes : float
        The memory that the job needs.
    what : str
        The job, as the subject of a sentence: ``"Storing 4,000 draws"``.
    remedy : str
        A sentence that says what to do instead.
    """
    size, source = min(_ceilings())
    limit = MEMORY_SHARE * size
    if n_bytes > limit:
        raise MemoryError(
            f"{what} needs {_amount(n_bytes)}, over the limit of {_amount(limit)} "
            f"({MEMORY_SHARE:.0%} of {source}). {remedy}"
        )


def _amount(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"


def _ceilings() -> Iterator[tuple[int, str]]:
    """Yield each bound on the memory, in bytes, and its name for a message."""
    yield psutil.virtual_memory().total, "this machine's memory"
    for size in _cgroup_limits():
        yield size, "the memory of this container or batch job"
    if psutil.LINUX:
        process = psutil.Process()
        for kind, usage, flag in (psutil.RLIMIT_AS, "vms", "v"), (psutil.RLIMIT_DATA, "data", "d"):
            if (size := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                # These count address space, of which libraries and threads reserve gigabytes.
                used = getattr(process.memory_info(), usage)
                yield max(size - used, 0), f"what 'ulimit -{flag}' leaves to this process"


@cache
def _cgroup_limits(proc: Path = Path("/proc/self")) -> list[int]:
    """Return the memory limits of the process's control group and of the groups above it."""
    limits = []
    for folder in _cgroup_folders(proc):
        # The names in versions 2 and 1. A group with no limit has no file, or the text "max".
        for name in "memory.max", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return limits


def _cgroup_folders(proc: Path) -> Iterator[Path]:
    """Yield the folders of those groups, in the layout that cgroups(7) and proc(5) describe."""
    try:
        memberships, mounts = (
            (proc / name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    groups = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(group)
        for _, controllers, group in (line.split(":", 2) for line in memberships)
        if not controllers or "memory" in controllers.split(",")
    }
    for mount in mounts:
        fields = mount.split(" ")
        # A container may mount its own group, and not the top of the hierarchy.
        root, point, group = fields[3], fields[4], groups.get(fields[fields.index("-") + 1])
        if group and group.is_relative_to(root):
            below = group.relative_to(root)
            yield from (Path(point, level) for level in (below, *below.parents))
