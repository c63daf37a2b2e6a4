"""The scores of several folders: as a table, as JSON and as CSV."""

import csv
import io
import json
from collections.abc import Iterator, Mapping

from caffe2torch.commands.evaluate.scores import (
    LOWER_IS_BETTER,
    TITLES,
    Tally,
    curves_of,
    digits_for,
    image_count,
    iou_by_class,
    scores_of,
)
from caffe2torch.commands.tables import table_lines
from caffe2torch.errors import printable

Results = Mapping[str, Tally]  # by folder
_BEST = "*"


def as_text(results: Results) -> str:
    first, names = next(iter(results.values())), list(results)
    marks, count = len(names) > 1, image_count(first)

    def cells(values: list[float | None], lowest: bool = False) -> Iterator[str]:
        best = (min if lowest else max)(v for v in values if v is not None)
        for value in values:
            text = "-" if value is None else f"{value:.{digits_for(first)}f}"
            yield text + (_BEST if value == best else " ") * marks

    scores = [scores_of(tally) for tally in results.values()]
    columns = [
        [
            TITLES[key].short + " " * marks,
            *cells([s[key] for s in scores], key in LOWER_IS_BETTER),
        ]
        for key in scores[0]
    ]
    lines = table_lines(zip(["Maps", *names], *columns, strict=True), len(columns))
    if by_class := _by_class(results):
        rows = [[str(number), *cells(ious)] for number, ious in by_class.items()]
        head = ["IoU of class", *(name + " " * marks for name in names)]
        lines += ["", *table_lines([head, *rows], len(names))]
    note = (
        f"Over {count} image{'s' * (count != 1)}." + f" {_BEST} marks the best." * marks
    )
    return "\n".join([*lines, "", note])


def as_json(results: Results) -> str:
    def entry(name: str, tally: Tally) -> dict[str, object]:
        more: dict[str, object] = {}
        if curves := curves_of(tally):
            more["curves"] = {key: curve.tolist() for key, curve in curves.items()}
        else:
            more["iou_by_class"] = iou_by_class(tally)
        return {"maps": name, "images": image_count(tally), **scores_of(tally), **more}

    return json.dumps([entry(*pair) for pair in results.items()], indent=1)


def as_csv(results: Results) -> str:
    by_class, text = _by_class(results), io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    keys = scores_of(next(iter(results.values())))
    writer.writerow(["maps", "images", *keys, *(f"iou_{n}" for n in by_class)])
    for at, (name, tally) in enumerate(results.items()):
        # A spreadsheet would run a name that starts like a formula.
        cell = "'" * (name[:1] in "=+-@") + printable(name)
        ious = (one[at] for one in by_class.values())
        writer.writerow([cell, image_count(tally), *scores_of(tally).values(), *ious])
    return text.getvalue().rstrip("\n")


def _by_class(results: Results) -> dict[int, list[float | None]]:
    """Each folder's IoU, or None where neither it nor a mask has the class."""
    each = [iou_by_class(tally) for tally in results.values() if "hits" in tally]
    return {n: [one.get(n) for one in each] for n in sorted(set().union(*each))}
