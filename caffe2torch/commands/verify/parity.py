"""Compares the emitted model with an oracle, and names the first difference."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from torch import nn

from caffe2torch.commands.devices import computing_on
from caffe2torch.commands.verify.compare.precision import Precision
from caffe2torch.commands.verify.compare.statuses import compare_layers
from caffe2torch.commands.verify.compare.tf32 import tf32_errors
from caffe2torch.commands.verify.inputs.dead_outputs import dead_outputs
from caffe2torch.commands.verify.inputs.images import image_paths
from caffe2torch.commands.verify.inputs.seeded import InputMaker
from caffe2torch.commands.verify.memory import check_sizes, within_memory
from caffe2torch.commands.verify.oracles.oracle import Dump, Oracle, Reference
from caffe2torch.commands.verify.oracles.pycaffe import dump_with
from caffe2torch.commands.verify.report.findings import Report, Row
from caffe2torch.commands.verify.statistics import Statistics, Witness
from caffe2torch.commands.verify.subject import Inputs, Subject, open_subject
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.pipeline import compile_net
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import listing
from caffe2torch.model.converted import load_preprocessing
from caffe2torch.model.loading import instantiate
from caffe2torch.net.layer import Blob, Layer

Choice = tuple[str, Inputs]  # with its description
_REFERENCE = "the built-in NumPy reference"


def check_parity(
    conversion: Conversion,
    folder: Path | None = None,
    *,
    images: Sequence[Path] = (),
    against: Path | None = None,
    caffe_python: str | None = None,
    caffe_gpu: bool = False,
    device: str = "cpu",
    dtype: str = "float32",
) -> Report:
    """Check a folder's model, or else the one that `convert` would write.

    The oracle is the dump `against`, or the Caffe that `caffe_python` imports, or else
    the built-in reference. It gets the first of `images`, which are files or folders.
    """
    precision, paths = Precision(device, dtype), list(image_paths(images))
    with computing_on(device, dtype == "tf32") as chosen, ExitStack() as stack:
        stack.enter_context(within_memory())
        subject = open_subject(conversion, folder, precision)
        wiring, preprocessing = subject.wiring, conversion.preprocessing
        if folder and preprocessing and not against:  # a dump brings its own input
            preprocessing, _ = load_preprocessing(folder, conversion.options)
        maker = InputMaker(conversion, wiring, preprocessing)
        dump = Dump(against, conversion.net, wiring) if against else None

        def compared(inputs: Inputs) -> list[Row]:
            oracle: Oracle = dump or Reference(conversion, subject, inputs)
            if caffe_python:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                path = dump_with(
                    caffe_python, caffe_gpu, conversion, wiring, inputs, scratch
                )
                oracle = Dump(path, conversion.net, wiring)
            return compare_layers(subject, oracle, inputs)

        source = f"the Caffe of {caffe_python}" if caffe_python else _REFERENCE
        choices: Iterable[Choice]
        if dump:
            source, choices = str(against), [("the dump's own", dump.inputs)]
        else:
            check_sizes(maker.wiring)
            wiring.shapes.update(maker.wiring.shapes)  # the batch may have been cut
            choices = [maker.with_image(paths[0])] if paths else maker.seeded()
        # Scores and boxes often die in one range of inputs, and other outputs seldom.
        kinds = {output.kind for output in conversion.signature.outputs.values()}
        hopeful = bool(dump or paths) or kinds.isdisjoint(
            (OutputKind.PROBABILITIES, OutputKind.BOXES)
        )
        (described, inputs), rows, dead = _liveliest(
            subject, maker.images, choices, compared, hopeful
        )
        first = next((row for row in rows if row.status == "differs"), None)
        first = first or _fault_unseen_change(rows, subject)
        suspects: list[Layer] = []
        notes: list[str] = []
        if first:
            narrower = None
            if dump or caffe_python:
                narrower = _by_reference(first, conversion, subject, inputs)
            suspects, notes = _suspects(first, narrower, conversion, subject)
        both = chosen.type == "cuda" and dtype == "float32" and not first
        tf32 = tf32_errors(subject, inputs) if both else {}
        statistics, crashed = None, first and not first.own and not folder
        if paths and not crashed:
            model = None if folder else subject.model
            statistics = _statistics(conversion, model, maker, inputs, paths, precision)
    outputs = [row for row in rows if row.blob in wiring.outputs]
    title, notes = conversion.tree.root.name, notes + subject.notes
    return Report(
        title,
        source,
        described,
        precision,
        rows,
        outputs,
        suspects,
        dead,
        notes,
        tf32,
        statistics,
    )


def _liveliest(
    subject: Subject,
    images: Sequence[Blob],
    choices: Iterable[Choice],
    compared: Callable[[Inputs], list[Row]],
    hopeful: bool,
) -> tuple[Choice, list[Row], dict[str, str]]:
    """Compares on the first inputs that leave no output dead, or else the fewest.

    If `hopeful`, the first are compared at once, which shows their outputs too.
    """
    best: tuple[Choice, list[Row], dict[str, str]] | None = None
    for choice in choices:
        rows = compared(choice[1]) if hopeful and not best else []
        found = {row.blob: row.returned for row in rows if row.returned is not None}
        dead = dead_outputs(subject, choice[1], images, found if rows else None)
        if best is None or len(dead) < len(best[2]):
            best = choice, rows, dead
        if not dead:
            break
    assert best
    choice, rows, dead = best
    return choice, rows or compared(choice[1]), dead


def _statistics(
    conversion: Conversion,
    model: nn.Module | None,
    maker: InputMaker,
    inputs: Inputs,
    paths: Sequence[Path],
    precision: Precision,
) -> Statistics | None:
    """Of a fresh conversion, whose norms are neither folded away nor edited."""
    if not any(layer.traits.unfreeze for layer in conversion.tree.graph.tops):
        return None
    if conversion.options.optimize:
        options = replace(conversion.options, optimize=False)
        sources = Sources(
            conversion.net, conversion.weights, options, conversion.registry
        )
        conversion, model = compile_net(sources, options.wants_criterion), None
    tree = conversion.tree
    witness = Witness(
        precision.applied_to(instantiate(conversion)) if model is None else model,
        {x.name: precision.tensor(inputs[x.name]) for x in tree.graph.inputs},
        [blob.name for blob in maker.fitting],
        paths,
        {
            tree.paths[x]: x.layers[0].key
            for x in tree.graph.nodes
            if x.role == "norm" and x.module
        },
    )
    return witness.statistics(maker.preprocessing or PreprocessingSpec())


def _fault_unseen_change(rows: list[Row], subject: Subject) -> Row | None:
    """A changed weight is a fault even if this input leaves its channel at 0."""
    changed = set(subject.changed.values())
    row = next((row for row in rows if changed.intersection(row.covers)), None)
    if row:
        row.status, row.own = "differs", None
        row.note = "It agrees on this input, but need not on another."
    return row


def _by_reference(
    first: Row, conversion: Conversion, subject: Subject, inputs: Inputs
) -> Row | None:
    """Among layers that a dump cannot tell apart, the one that the reference faults."""
    if len(first.covers) <= 1 + len(subject.fused[first.layer.key]):
        return None
    try:
        rows = compare_layers(subject, Reference(conversion, subject, inputs), inputs)
    except (ValueError, IndexError):  # a dump's input need not be valid for this net
        return None
    faults = (row for row in rows if row.status == "differs")
    return next((row for row in faults if row.layer in first.covers), None)


def _suspects(
    first: Row, narrower: Row | None, conversion: Conversion, subject: Subject
) -> tuple[list[Layer], list[str]]:
    """The layers that a row answers for, the likeliest first, and the evidence."""
    row, notes = narrower or first, []
    layers = [layer for layer in row.covers if layer in first.covers]
    # A fused module takes its arguments, such as an epsilon, from its first layer.
    module = [
        x for x in layers if x is row.layer or x.key in subject.fused[row.layer.key]
    ]
    changed = [layer for layer in layers if layer in subject.changed.values()]
    culprit = (changed or module)[0]
    if narrower:
        notes.append(
            f"The dump cannot tell {len(first.covers)} layers apart there; the "
            "built-in reference singles this one out."
        )
    if keys := [key for key, layer in subject.changed.items() if layer is culprit]:
        notes.append(f"These weights are not the caffemodel's: {listing(keys)}.")
    if culprit in conversion.initialized:
        notes.append("Its weights came from fillers, which Caffe may run another way.")
    return [culprit, *(x for x in reversed(first.covers) if x is not culprit)], notes
