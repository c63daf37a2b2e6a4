"""Columns of plain text."""

from collections.abc import Iterable, Sequence

from caffe2torch.errors import printable


def table_lines(
    rows: Iterable[Sequence[str]], numbers: int = 0, widest: int = 200
) -> list[str]:
    """The last `numbers` columns are aligned to the right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), widest) for column in zip(*cells, strict=True)]
    sides = ["<"] * (len(widths) - numbers) + [">"] * numbers
    line = "  ".join(f"{{:{s}{n}}}" for s, n in zip(sides, widths, strict=True))
    return [line.format(*row).rstrip() for row in cells]
