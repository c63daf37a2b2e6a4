"""The line that freezes the weights with an `lr_mult` of 0, in a few patterns."""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

from caffe2torch.compiler.ir.expressions import Call, Name, call
from caffe2torch.compiler.structure.tree import Tree


def freezing_calls(tree: Tree) -> Iterator[Call]:
    weights = tree.weights | {
        k: tree.weights[first] for k, first in tree.shared.items()
    }
    rates = {key: w.lr_mult for key, w in weights.items() if not w.is_buffer}
    learning = {p for key, rate in rates.items() if rate for p in _patterns(key)}
    trains = any(layer.phase == "train" for layer in tree.graph.tops)
    frozen = [key for key, rate in rates.items() if trains and not rate]
    reach = Counter(p for key in frozen for p in _patterns(key) if p not in learning)
    chosen: dict[str, None] = {}
    for key in frozen:
        if chosen.keys().isdisjoint(fitting := _patterns(key)):
            chosen[max(fitting, key=reach.__getitem__)] = None
    if chosen:
        yield call("freeze", Name("self"), *chosen)


def _patterns(key: str) -> list[str]:
    """Each run of the key's parts, with a star for the rest; the longest first."""
    parts = key.split(".")
    runs = sorted(combinations(range(len(parts) + 1), 2), key=lambda r: r[0] - r[1])
    return [
        ".".join(["*"] * (start > 0) + parts[start:end] + ["*"] * (end < len(parts)))
        for start, end in runs
    ]
