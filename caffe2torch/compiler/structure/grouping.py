"""Finds the structure that a person would have written as classes and stages.

Only the graph decides what is grouped. Layer names decide what it is called, and where
a run of plain units, which no shape tells apart, ends.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.compiler.structure.groups import (
    CLASS_COST,
    Connections,
    Group,
    Item,
    group,
    is_group,
    is_module,
    nodes_in,
    signature,
    walk,
)
from caffe2torch.compiler.structure.names import split_common, tokens
from caffe2torch.compiler.structure.parts import find_heads, find_towers

# A unit's layers, in order. It starts with one of the first two sets.
UNIT_ROLES = (("conv", "linear"), ("norm",), ("scale",), ("activation",))
MAX_PATH = 5
MAX_BLOCK = 40  # items; this also keeps the search linear in the size of the net


def find_structure(graph: Graph) -> list[Item]:
    returned = graph.outputs.values()
    items = _find_units(Connections(graph.nodes, returned))
    items = _find_blocks(Connections(items, returned))
    items = _find_stages(Connections(items, returned))
    items = find_heads(Connections(items, returned))
    items = find_towers(Connections(items, returned))
    return _find_paths(Connections(items, returned))


def _find_units(wiring: Connections) -> list[Item]:
    """conv -> norm -> activation, and the parts of that."""
    units: list[Group] = []
    taken: set[Item] = set()
    for first in wiring.items():
        if first in taken or first.role not in UNIT_ROLES[0] + UNIT_ROLES[1]:
            continue
        chain: list[Item] = []
        item: Item | None = first
        for roles in UNIT_ROLES:
            if item and item.role in roles and is_module(item):
                chain.append(item)
                item = wiring.successor(item)
        if len(chain) > 1 and len(first.inputs) == 1:
            units.append(group("unit", first.name, chain))
            taken.update(chain)
    uses = Counter(unit.signature for unit in units)
    for unit in units:
        if uses[unit.signature] * (len(unit.items) - 1) >= CLASS_COST:
            wiring.merge(unit)
    return wiring.items()


def _find_blocks(wiring: Connections) -> list[Item]:
    """Each join, with all that lies between it and the value where its paths part."""
    for join in wiring.items():
        if len(set(join.inputs)) > 1 and (region := _region(join, wiring)):
            region = _with_neighbours(region, wiring)
            block = group("block", _name(region, join.name), region)
            wiring.merge(block)
    items = wiring.items()
    blocks = [item for item in walk(items) if is_group(item, "block")]
    return list(_worthwhile(items, Counter(map(signature, blocks)), blocks))


def _region(join: Item, wiring: Connections) -> list[Item] | None:
    """Walk back, latest first, until one value is left: the nearest dominator."""
    region, frontier = [join], set(join.inputs)
    while len(frontier) > 1:
        makers = [wiring.makers[value] for value in frontier if value in wiring.makers]
        if not makers or len(region) == MAX_BLOCK:
            return None
        latest = max(makers, key=wiring.position.__getitem__)
        if not latest.inputs or latest.role == "check":
            return None
        region.insert(0, latest)
        frontier = frontier.difference(latest.outputs).union(latest.inputs)
    inner = (value for item in region[:-1] for value in item.outputs)
    closed = all(wiring.stays_within(value, region) for value in inner)
    shallow = _depth(region) < 3
    return region if closed and shallow and len(join.outputs) == 1 else None


def _depth(items: Iterable[Item]) -> int:
    blocks = (i for i in items if isinstance(i, Group) and i.kind == "block")
    return max((1 + _depth(block.items) for block in blocks), default=0)


def _with_neighbours(region: list[Item], wiring: Connections) -> list[Item]:
    """Add the activation after a region, and what comes before and serves only it."""
    join = region[-1]
    after = wiring.successor(join)
    if after and after.role == "activation":
        region = [*region, after]
    if region[0].inputs[0] in join.inputs:
        return region  # a skip connection starts at the block's own input

    def before(items: list[Item], *roles: str) -> list[Item]:
        entry = items[0].inputs[0]
        maker = wiring.makers.get(entry)
        if (
            maker
            and maker.role in roles
            and len(maker.inputs) == len(maker.outputs) == 1
        ):
            return [maker, *items] if wiring.stays_within(entry, items) else items
        return items

    activated = before(region, "activation")
    widened = before(before(activated, "scale"), "norm")
    squeezed = before(widened, "conv")
    if squeezed is not widened:  # a 1x1 squeeze belongs here, and any other to itself
        is_squeeze = nodes_in(squeezed[0])[0].arguments.get("kernel_size") == 1
        return squeezed if is_squeeze else region
    return widened if widened is not activated else region


def _name(items: Sequence[Item], otherwise: str) -> str:
    # Norms and activations are often named apart: bn2a_branch1 after res2a_branch1.
    main = [item for item in items if item.role not in ("norm", "scale", "activation")]
    shared = split_common([item.name for item in main or items])[0]
    telling = len(tokens(shared)) > 1 or shared[-1:].isdigit()
    # Not the name of the group's input (conv5_3), nor of the input's stage (conv5).
    source = tokens(items[0].inputs[0].name)
    taken = tokens(shared) in (source, source[:-1])
    return shared if telling and not taken else otherwise


def _worthwhile(
    items: Iterable[Item], uses: Counter[str], blocks: Sequence[Item]
) -> Iterator[Item]:
    """Dissolve each block that is alone of its kind and has no repeats within."""
    families = {_join_role(block) for block in blocks if uses[signature(block)] > 1}

    def sift(items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not (isinstance(item, Group) and item.kind == "block"):
                yield item
                continue
            inner = tuple(sift(item.items))
            block = _with_branches(replace(item, items=inner))
            parallel = Counter(
                signature(branch)
                for branch in block.items
                if is_group(branch, "block", "branch") and branch.inputs == block.inputs
            )
            # A lone projection block still belongs beside its repeated siblings.
            sibling = _join_role(item) in families and not any(
                is_group(other, "block") and _join_role(other) == _join_role(item)
                for other in inner
            )
            if uses[item.signature] > 1 or sibling or max([0, *parallel.values()]) > 1:
                yield block
            else:
                yield from inner

    return sift(items)


def _join_role(block: Item) -> str:
    return [node for node in nodes_in(block) if len(node.inputs) > 1][-1].role


def _with_branches(block: Group) -> Group:
    """Group parallel chains where three or more are alike, as in a pyramid."""
    wiring = Connections(block.items, block.outputs)
    branches: list[Group] = []
    for first in block.items:
        chain = [first]
        while after := wiring.successor(chain[-1]):
            chain.append(after)
        if first.inputs == block.inputs and len(chain) > 1:
            branches.append(group("branch", _name(chain, first.name), chain))
    uses = Counter(branch.signature for branch in branches)
    for branch in branches:
        if uses[branch.signature] > 2:
            wiring.merge(branch)
    return replace(block, items=tuple(wiring.items()))


def _find_stages(wiring: Connections) -> list[Item]:
    """Runs of blocks, or of units, that become one nn.Sequential."""
    for first in wiring.items():
        if first not in wiring.position or not isinstance(first, Group):
            continue
        run: list[Item] = [first]
        while (after := wiring.successor(run[-1])) and _same_stage(run[-1], after):
            run.append(after)
        if len(run) > 1:
            last = split_common([first.name, run[-1].name])[1][1] or "end"
            wiring.merge(group("stage", _name(run, f"{first.name}_to_{last}"), run))
    return wiring.items()


def _same_stage(item: Item, after: Item) -> bool:
    if isinstance(item, Node) or isinstance(after, Node) or item.kind != after.kind:
        return False
    alike = item.signature == after.signature
    old, new = item.outputs[0], after.outputs[0]
    if item.kind == "unit":
        labels = [_stage_label(unit.name) for unit in (item, after)]
        if len(tokens(item.name)) == len(tokens(after.name)) == 1:  # conv7, conv8
            return alike and item.inputs[0].shape == old.shape == new.shape
        return alike and labels[0] == labels[1] != ()
    return old.shape == new.shape or (alike and _size(old) == _size(new))


def _size(value: Value) -> tuple[int, ...]:
    return value.shape[2:]


def _stage_label(name: str) -> tuple[str, ...]:
    """A name up to its first number: conv3 for conv3_2."""
    parts = tokens(name)
    numbered = (at + 1 for at, part in enumerate(parts) if part[-1].isdigit())
    return tuple(parts[: next(numbered, 0)])


def _find_paths(wiring: Connections) -> list[Item]:
    """Repeated starts and ends of chains, such as heads or side outputs."""
    alike: defaultdict[str, list[Group]] = defaultdict(list)
    for chain in _chains(wiring):
        sizes = range(2, min(len(chain), MAX_PATH) + 1)
        for items in dict.fromkeys(
            end for n in sizes for end in (chain[:n], chain[-n:])
        ):
            weighted = [item for item in items if nodes_in(item)[0].weights]
            if weighted and len(set(map(signature, items))) > 1:
                path = group("path", _name(items, weighted[0].name), items)
                alike[path.signature].append(path)

    def saving(paths: Sequence[Group]) -> int:
        return sum(len(path.items) - 1 for path in paths) if len(paths) > 2 else 0

    taken: set[Item] = set()
    for paths in sorted(alike.values(), key=saving, reverse=True):
        claimed: set[Item] = set()
        free = []
        for path in paths:
            if taken.isdisjoint(path.items) and claimed.isdisjoint(path.items):
                claimed.update(path.items)
                free.append(path)
        if saving(free) >= CLASS_COST:
            taken |= claimed
            for path in free:
                wiring.merge(path)
    return wiring.items()


def _chains(wiring: Connections) -> Iterator[tuple[Item, ...]]:
    """Plain steps that each feed only the next. One may take a second input."""

    def is_plain(item: Item) -> bool:
        apart = ("block", "stage", "head", "tower", "check", "loss", "metric")
        simple = is_module(item) or item.role == "reshape"
        return simple and item.role not in apart and len(item.outputs) == 1

    seen: set[Item] = set()
    for first in wiring.items():
        if first not in seen and is_plain(first) and len(first.inputs) == 1:
            chain = [first]
            while (after := wiring.successor(chain[-1], 2)) and is_plain(after):
                chain.append(after)
            seen.update(chain)
            yield tuple(chain)
