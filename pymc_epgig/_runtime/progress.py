"""A progress bar that appears only when the work turns out to be long."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from time import monotonic

#: Seconds of work before a bar is shown.
PATIENCE = 2.0


@contextmanager
def progress(description: str, total: float, *, enabled: bool = True) -> Iterator[Callable]:
    """Yield ``advance(steps=1)``, which any thread may call as the work proceeds.

    The bar is drawn on a terminal's standard error or in a notebook, and is erased at the end.

    Examples
    --------
    >>> with progress("Fitting", 3) as advance:
    ...     for _ in range(3):
    ...         advance()
    """
    start, lock = monotonic(), Lock()
    done, bar = 0.0, None

    def advance(steps: float = 1) -> None:
        nonlocal done, bar
        with lock:
            done += steps
            if bar is None and enabled and monotonic() - start > PATIENCE:
                # Short work does not pay for importing rich.
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                console = Console(stderr=True)
                console.quiet = not (console.is_terminal or console.is_jupyter)
                bar = Progress(
                    console=console, transient=True, redirect_stdout=False, redirect_stderr=False
                )
                stack.enter_context(bar).add_task(escape(description), total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance
