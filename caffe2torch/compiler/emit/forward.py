"""The `forward` method of a class: which values get a variable, and which variable."""

from collections import Counter
from collections.abc import Mapping

from caffe2torch.compiler.emit import printer
from caffe2torch.compiler.ir.expressions import (
    Call,
    Expr,
    Input,
    Name,
    leaves,
    substitute,
)
from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.compiler.structure.groups import Group, Item, is_module
from caffe2torch.compiler.structure.names import MAX_LOCAL, local_names
from caffe2torch.compiler.structure.titles import noun
from caffe2torch.net.flow import Flow, makers_of, readers_of

SCRATCH = ("x", "out")  # for values that only the next statement reads
RESULT = "output"
INLINE_WIDTH = 60  # leaves room on the line for the indent and a variable


def forward_method(
    group: Group,
    attributes: Mapping[Item, str],
    returned: Mapping[str, Value],
    training_from: Item | None = None,
) -> list[str]:
    """Under `eval()`, it returns what it has before the item `training_from`."""
    statements = _statements(group, attributes)
    several = group.kind != "model" and len(group.outputs) > 1
    result: Expr = group.outputs if several else group.outputs[0]
    result = dict(returned) if len(returned) > 1 else result
    early: dict[str, Value] = {}
    if training_from:
        later = Flow(group.items).downstream(training_from.outputs)
        early = {name: value for name, value in returned.items() if value not in later}
        training_from = next(item for item in statements if later & {*item.outputs})
    elif len(returned) > 1:
        result = _with_last_steps(result, group, statements)
    variables = _variables(group, attributes, statements, result)

    def resolved(expr: Expr) -> Expr:
        return substitute(
            expr, lambda x: Name(variables[x]) if isinstance(x, Value) else x
        )

    steps = [
        ([variables[value] for value in item.outputs], resolved(expr))
        for item, expr in statements.items()
    ]
    result = resolved(result)
    if len(returned) == 1 and steps and not several:
        if steps[-1][0] == [result.text]:
            result = steps.pop()[1]
        # Type checkers know what torch's functions return, but not what a module does.
        if not (isinstance(result, Call) and printer.inline(result)[:6] == "torch."):
            steps.append(([f"{RESULT}: Tensor"], result))
            result = Name(RESULT)
    returns = "dict[str, Tensor]" if len(returned) > 1 else "Tensor"
    if several:
        returns = f"tuple[{', '.join(['Tensor'] * len(group.outputs))}]"
    signature = ["self", *(f"{variables[value]}: Tensor" for value in group.inputs)]
    text = printer.definition("forward", signature, returns, 1)
    for item, (targets, expr) in zip([*statements, None], steps, strict=False):
        if training_from and item is training_from:
            text.append(f"{printer.INDENT * 2}if not self.training:")
            text += printer.lines(resolved(early), 3, "return ")
        text += _assignment(targets, expr)
    bare = f"{printer.INDENT * 2}return {printer.inline(result)[1:-1]}"
    if several and len(bare) <= printer.WIDTH:
        return [*text, bare]
    return text + printer.lines(result, 2, "return ")


def _assignment(targets: list[str], expr: Expr) -> list[str]:
    joined = ", ".join(targets)
    fits = (
        len(f"{printer.INDENT * 2}{joined} = {printer.inline(expr)}") <= printer.WIDTH
    )
    if len(joined) <= MAX_LOCAL or fits:
        return printer.lines(expr, 2, f"{joined} = ")
    *names, closing = printer.lines(tuple(map(Name, targets)), 2, explode=True)
    return names + printer.lines(expr, 2, f"{closing.strip()} = ")


def _statements(group: Group, attributes: Mapping[Item, str]) -> dict[Item, Expr]:
    """An expression over values for each item that is not written inside another."""
    makers, readers = makers_of(group.items), readers_of(group.items)
    returned = set(group.outputs)
    in_block = group.kind != "model"
    many_paths = in_block and any(len(item.inputs) > 2 for item in group.items)
    statements: dict[Item, Expr] = {}
    nested: set[Item] = set()

    def reads_as_one(inner: Item, outer: Item) -> bool:
        if outer.role == "activation":
            plain = inner.role not in ("activation", "concat", "stage")
            return plain and len(inner.inputs) < 3
        if inner in nested or not inner.inputs:
            return False
        if len(inner.inputs) > 1:  # say, a crop to a reference, among its siblings
            return outer.role == "concat" and len(outer.inputs) > 2 and is_module(inner)
        starts_path = len(readers[inner.inputs[0]]) > 1
        joins = len(outer.inputs) > 1 if in_block else outer.role == "concat"
        return inner.role == "reshape" or (starts_path and (joins or many_paths))

    def guess(leaf: Expr) -> Expr:
        """The longest variable that a value is likely to get."""
        if type(leaf) is not Value:
            return leaf
        return Name("out" if in_block else "_" * min(len(leaf.name) + 5, MAX_LOCAL))

    def fits(item: Item, operands: list[Expr]) -> bool:
        """A call wraps well over several lines. The rest must fit on one."""
        if item.role in ("concat", "conv") and len(operands) > 1:
            return True
        if len(operands) > INLINE_WIDTH:
            return False
        expr = substitute(_applied(item, operands, attributes), guess)
        return len(printer.inline(expr)) <= INLINE_WIDTH

    for item in group.items:
        operands: list[Expr] = list(item.inputs)
        for at, value in enumerate(item.inputs):
            maker = makers.get(value)
            if not maker or len(readers[value]) > 1 or value in returned:
                continue
            if len(maker.outputs) > 1 or not reads_as_one(maker, item):
                continue
            operands[at] = statements[maker]
            if fits(item, operands):
                nested.add(item)
                del statements[maker]
            else:
                operands[at] = value
        statements[item] = _applied(item, operands, attributes)
    return statements


def _with_last_steps(
    returned: dict[str, Value], group: Group, statements: dict[Item, Expr]
) -> dict[str, Expr]:
    """Move each final softmax or sigmoid out of the statements, into the result."""
    makers, readers = makers_of(statements), readers_of(group.items)
    uses = Counter(returned.values())
    result: dict[str, Expr] = dict(returned)
    for name, value in returned.items():
        final = value in makers and not readers[value] and uses[value] == 1
        if final and makers[value].role == "probability" and len(name) <= MAX_LOCAL:
            result[name] = statements.pop(makers[value])
    return result


def _applied(item: Item, operands: list[Expr], attributes: Mapping[Item, str]) -> Expr:
    if isinstance(item, Node) and item.module is None:
        return substitute(
            item.expression, lambda x: operands[x.index] if type(x) is Input else x
        )
    return Call(Name(f"self.{attributes[item]}"), tuple(operands), {})


def _variables(
    group: Group,
    attributes: Mapping[Item, str],
    statements: dict[Item, Expr],
    result: Expr,
) -> dict[Value, str]:
    steps = [*statements.values(), result]
    reads = [[x for x in leaves(expr) if isinstance(x, Value)] for expr in steps]
    last_read = {value: at for at, values in enumerate(reads) for value in values}
    in_block = group.kind != "model"
    called = (x.text for expr in steps for x in leaves(expr) if type(x) is Name)
    names = local_names(RESULT, *called)
    wishes = ["x", "other"] if in_block else []
    wishes += [value.name for value in group.inputs[len(wishes) :]]
    variables = {
        v: names.claim(w, "in") for v, w in zip(group.inputs, wishes, strict=False)
    }
    names.taken.update(SCRATCH)
    busy_until = dict.fromkeys(SCRATCH, 0)
    busy_until.update((variables[value], last_read[value]) for value in group.inputs)
    for at, item in enumerate(statements):
        # Three or more operands, or several results, are clearer under their own names.
        crowded = len(set(reads[at + 1])) > (1 if at == len(statements) - 1 else 2)
        free = [name for name in SCRATCH if busy_until[name] <= at]
        for value in item.outputs:
            brief = last_read.get(value) == at + 1 and not crowded
            opens_block = in_block and at == 0 and "x" in free
            if value not in last_read:
                name = "_"
            elif item.role == "check" and last_read.get(item.inputs[0]) == at:
                name = variables[item.inputs[0]]
            elif free and (brief or opens_block) and len(item.outputs) == 1:
                name = free[0]
            else:
                # Each instance of a class has other blob names, so those cannot serve.
                wish = attributes.get(item, noun(item)) if in_block else value.name
                name = names.claim(wish, "blob")
            variables[value], busy_until[name] = name, last_read.get(value, at)
    return variables
