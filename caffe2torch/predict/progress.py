"""A bar in a terminal; elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import click
from rich import progress
from rich.console import Console

T = TypeVar("T")

_SECONDS_BETWEEN_LINES = 10


def with_progress(items: Iterable[T], total: int) -> Iterator[T]:
    if sys.stderr.isatty():
        columns = progress.BarColumn(), progress.MofNCompleteColumn()
        with progress.Progress(
            *columns,
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, soft_wrap=True, highlight=False),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
        ) as bar:
            yield from bar.track(items, total)
        return
    last = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last > _SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            click.echo(f"{done} of {total} pictures", err=True)
