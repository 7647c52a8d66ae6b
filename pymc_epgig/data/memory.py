"""The guard that refuses work too large for the machine before any of it is done."""

from psutil import virtual_memory

#: The share of the machine's physical memory that one job may ask for.
MEMORY_SHARE = 0.75


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise ``MemoryError`` if a job needs over three quarters of the physical memory.

    Parameters
    ----------
    n_bytes : float
        The memory that the job needs.
    what : str
        The job, as the subject of a sentence: ``"Storing 4,000 draws"``.
    remedy : str
        A sentence that says what to do instead.
    """
    limit = MEMORY_SHARE * virtual_memory().total
    if n_bytes > limit:
        raise MemoryError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, over the limit of {limit / 1e9:,.1f} GB "
            f"({MEMORY_SHARE:.0%} of this machine's memory). {remedy}"
        )
