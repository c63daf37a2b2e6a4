"""Reading and writing beside the model's work."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_ahead(
    work: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    initializer: Callable[[], object] | None = None,
) -> Iterator[R]:
    """As `map`, in threads that stay only a few items ahead of the reader."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads, initializer=initializer) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            while pending and (len(pending) > threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
