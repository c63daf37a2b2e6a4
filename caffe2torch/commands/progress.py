"""A live bar on a terminal; elsewhere a plain line now and then."""

import os
import sys
import time
from contextlib import ExitStack
from datetime import timedelta
from typing import TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

_SECONDS_BETWEEN_LINES = 10


class Progress(ExitStack):
    def __init__(self, end: int, start: int = 0, stream: TextIO | None = None) -> None:
        super().__init__()
        self.start, self.end, self.stream = start, end, stream or sys.stdout
        self.began = self.last_line = time.monotonic()
        self.live = None
        if self.stream.isatty():
            console, piped = Console(file=self.stream), not sys.stdout.isatty()
            self.live = self.enter_context(
                Live(console=console, redirect_stdout=not piped)
            )

    def say(self, text: str) -> None:
        if self.live:
            self.live.console.print(Text(text), soft_wrap=True)
            return
        try:
            print(text, file=self.stream, flush=True)
        except BrokenPipeError:  # Ctrl-C ends `tee` too, before a snapshot is taken
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.stream.fileno())

    def show(self, done: int, facts: str = "", due: bool | None = None) -> None:
        """Off a terminal, a line is written if one is `due`: by default, by time."""
        now, count = time.monotonic(), f"{done}/{self.end}"
        seconds = (now - self.began) / (done - self.start) * (self.end - done)
        left = f"{timedelta(seconds=round(seconds))} left"
        if self.live:
            row = Table.grid(padding=(0, 2))
            row.add_row(count, ProgressBar(self.end, done, width=30), left)
            self.live.update(Group(row, Text(facts)) if facts else row)
        elif now - self.last_line > _SECONDS_BETWEEN_LINES if due is None else due:
            self.last_line = now
            self.say("  ".join(filter(None, (count, facts, left))))
