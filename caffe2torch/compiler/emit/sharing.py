"""The lines that tie shared blobs together, as few as can say it."""

from collections import defaultdict
from collections.abc import Iterator

from caffe2torch.compiler.ir.expressions import Call, Name, call
from caffe2torch.compiler.structure.tree import Tree


def sharing_calls(tree: Tree) -> Iterator[Call]:
    """One call for a pair of attributes where their keys allow, else one a key."""
    keys_of: defaultdict[str, set[str]] = defaultdict(set)
    for key in [*tree.weights, *tree.shared]:
        attribute, _, inner = key.partition(".")
        keys_of[attribute].add(inner)
    ties: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for key, first in tree.shared.items():
        (attribute, inner), (owner, owners) = key.split(".", 1), first.split(".", 1)
        ties[attribute, owner][inner] = owners
    for (attribute, owner), pairs in ties.items():
        modules = Name(f"self.{attribute}"), Name(f"self.{owner}")
        endings = None
        if list(pairs) == list(pairs.values()) and keys_of[attribute] == keys_of[owner]:
            endings = _endings(set(pairs), keys_of[owner])
        if endings is not None:
            yield call("share", *modules, *endings)
        else:
            for key, first in pairs.items():
                yield call("share_tensor", modules[0], key, modules[1], first)


def _endings(wanted: set[str], keys: set[str]) -> tuple[str, ...] | None:
    """The shortest ends that pick out just the wanted keys; none are needed for all."""
    if wanted == keys:
        return ()
    for parts in (1, 2, 3):
        ends = tuple(sorted({".".join(key.split(".")[-parts:]) for key in wanted}))
        if wanted == {key for key in keys if key.endswith(ends)}:
            return ends
    return None
