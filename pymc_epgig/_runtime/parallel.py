"""Tasks run through joblib, under any of its backends."""

from collections.abc import Callable, Iterable
from typing import Any


def run_tasks[T](
    task: Callable[..., T], arguments: Iterable[tuple[Any, ...]], n_jobs: int | None
) -> Iterable[T]:
    """Return the results in order, each as soon as the backend allows. Threads are the default."""
    from joblib import Parallel, delayed

    try:
        run = Parallel(n_jobs, prefer="threads", return_as="generator")
    except ValueError:
        # Some backends, such as "multiprocessing", give all their results at the end.
        run = Parallel(n_jobs, prefer="threads")
    return run(delayed(task)(*values) for values in arguments)
