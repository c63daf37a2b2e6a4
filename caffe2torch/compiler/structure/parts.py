"""The largest parts of a model: parallel towers, and the heads that join their maps."""

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from os.path import commonprefix

from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.structure.groups import (
    CLASS_COST,
    Connections,
    Group,
    Item,
    group,
    is_module,
    nodes_in,
    signature,
)
from caffe2torch.compiler.structure.names import without_mark

MAX_ARM = 6  # items on each side of a head's join


def find_heads(wiring: Connections) -> list[Item]:
    """Joins that repeat with the same steps around them, as a decoder's do."""
    alike: defaultdict[object, list[Item]] = defaultdict(list)
    for join in wiring.items():
        if join.role in ("add", "concat", "product") and len(set(join.inputs)) == 2:
            firsts = (arm[:1] for arm in (_after(join, wiring), *_before(join, wiring)))
            alike[signature(join), str([[*map(signature, x)] for x in firsts])].append(
                join
            )
    numbers = itertools.count(1)
    for joins in (joins for joins in alike.values() if len(joins) > 1):
        afters = _common([_after(join, wiring) for join in joins])
        taken = {item for arm in afters for item in arm}
        sides = zip(*(_before(join, wiring, taken) for join in joins), strict=True)
        befores = zip(*map(_common, sides), strict=True)
        heads = []
        for join, arms, after in zip(joins, befores, afters, strict=True):
            # The longer side first, so that all instances take their inputs alike,
            # but a side that takes its size from the other comes after it.
            order = sorted(arms, key=lambda x: (_takes_size(x[:1], join), -len(x)))
            steps = [x for arm in order for x in arm[::-1]]
            heads.append(group("head", "head", [*steps, join, *after]))
        weighted = sum(bool(x.weights) for x in nodes_in(heads[0]))
        same = len({head.signature for head in heads}) == 1
        if same and weighted and len(heads) * (len(heads[0].items) - 1) >= CLASS_COST:
            for head in heads:
                wiring.merge(replace(head, name=f"head{next(numbers)}"))
    return wiring.items()


def _fits_head(item: Item) -> bool:
    apart = ("stage", "head", "check", "loss", "metric")
    return item.role not in apart and len(item.inputs) == len(item.outputs) == 1


def _takes_size(items: Iterable[Item], join: Item) -> bool:
    """Whether one resizes one side of the join to the size of the other."""
    return any(
        x.role == "resize" and {*x.inputs[1:], *x.outputs} == set(join.inputs)
        for x in items
    )


def _after(join: Item, wiring: Connections) -> list[Item]:
    """The steps that follow a join alone, at its size."""
    arm, size = [join], join.outputs[0].shape[2:]
    while len(arm) <= MAX_ARM and (item := wiring.successor(arm[-1])):
        if not _fits_head(item) or item.outputs[0].shape[2:] != size:
            break
        arm.append(item)
    return arm[1:]


def _before(
    join: Item, wiring: Connections, taken: Container[Item] = ()
) -> list[list[Item]]:
    """For each input, the steps that serve only it, from the last one back."""
    arms: list[list[Item]] = []
    for value in dict.fromkeys(join.inputs):
        arms.append([])
        while len(arms[-1]) < MAX_ARM and (item := wiring.makers.get(value)):
            readers = [
                x
                for x in wiring.readers[value]
                if x.inputs[0] == value or not _takes_size([x], join)
            ]
            shared = len(readers) > 1 or value in wiring.returned
            fits = _fits_head(item) or _takes_size([item], join)
            if shared or item in taken or not fits:
                break
            arms[-1].append(item)
            value = item.inputs[0]
    return arms


def _common(arms: Sequence[list[Item]]) -> list[list[Item]]:
    """Each arm, as far as all are alike."""
    length = len(commonprefix([list(map(signature, arm)) for arm in arms]))
    return [arm[:length] for arm in arms]


def find_towers(wiring: Connections) -> list[Item]:
    """Where several chains of stages run side by side, each becomes a class."""
    chains: list[list[Item]] = []
    taken: set[Item] = set()
    for first in wiring.items():
        if first not in taken and _fits_tower(first):
            chains.append(_tower_from(first, wiring))
            taken.update(chains[-1])
    towers = [chain for chain in chains if sum(x.role == "stage" for x in chain) > 2]
    if len(towers) < 2 or any(map(wiring.makers.get, _sources(towers, wiring))):
        return wiring.items()
    starts = dict(wiring.position)  # its inner results are read before it would end
    for number, chain in enumerate(towers, 1):
        made = (item.outputs[0] for item in chain)
        leaving = tuple(x for x in made if not wiring.stays_within(x, chain))
        mark = without_mark([item.name for item in chain])[0]
        name = f"{mark}_tower" if mark[:1].isalpha() else f"tower{number}"
        tower = Group("tower", name, tuple(chain), chain[0].inputs, leaving)
        wiring.merge(tower)
        wiring.position[tower] = min(starts[item] for item in chain)
    return wiring.items()


def _sources(towers: Iterable[list[Item]], wiring: Connections) -> Iterator[Value]:
    """What the towers start from, before any check or slice."""
    for chain in towers:
        value = chain[0].inputs[0]
        while (item := wiring.makers.get(value)) and not nodes_in(item)[0].weights:
            if len(item.inputs) != 1:
                break
            value = item.inputs[0]
        yield value


def _fits_tower(item: Item) -> bool:
    apart = ("head", "check", "loss", "metric", "probability", "resize")
    single = len(item.inputs) == len(item.outputs) == 1
    return single and is_module(item) and item.role not in apart


def _tower_from(first: Item, wiring: Connections) -> list[Item]:
    """Past a value that others read too, it goes on only towards a further stage."""
    chain = [first]
    while True:
        readers = wiring.readers[chain[-1].outputs[0]]
        fitting = [item for item in readers if _fits_tower(item)]
        onward = [x for x in fitting if len(readers) == 1 or _leads_to_stage(x, wiring)]
        if len(onward) != 1:
            return chain
        chain += onward


def _leads_to_stage(item: Item | None, wiring: Connections) -> bool:
    while item and _fits_tower(item) and item.role != "stage":
        item = wiring.successor(item)
    return bool(item and item.role == "stage")
