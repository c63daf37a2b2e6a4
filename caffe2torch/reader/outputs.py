"""What a net returns when the user names no output."""

import re
from collections.abc import Sequence

from caffe2torch.reader.layer import DATA, Blob, Layer, downstream, needed_for
from caffe2torch.reader.message import Message

_JUDGE = re.compile("loss|accuracy|evaluate", re.IGNORECASE)


def default_outputs(layers: Sequence[Layer], phase: str) -> list[Blob]:
    """Caffe's outputs, the unread blobs; but at test, what the losses would judge."""
    read = {blob for layer in layers for blob in layer.bottoms}
    made = [top for layer in layers if layer.kind != DATA for top in layer.tops]
    unread = [blob for blob in made if blob not in read]
    inputs = {top for layer in layers if layer.is_input for top in layer.tops}
    judges = [layer for layer in layers if _JUDGE.search(layer.kind) and layer.bottoms]
    sinks = [layer for layer in layers if not layer.tops]
    silenced = [b for layer in sinks if layer.type == "Silence" for b in layer.bottoms]
    written = [b for layer in sinks if layer.type != "Silence" for b in layer.bottoms]
    scores, cut = _scores(layers, judges) if phase == "test" else ([], set())
    for choice in ([*unread, *scores, *written], silenced):
        kept = [blob for blob in choice if blob not in cut]
        if computed := [blob for blob in kept if blob not in inputs]:
            chosen = computed if cut or sinks else kept
            return sorted({blob.name: blob for blob in sorted(chosen)}.values())
    return sorted(unread)


def _scores(
    layers: Sequence[Layer], judges: list[Layer]
) -> tuple[list[Blob], set[Blob]]:
    """The last blobs that need no label, and the blobs to cut off after them."""
    learned = downstream(
        layers, (t for one in layers if _learns(one) for t in one.tops)
    )
    scores: list[Blob] = []
    for judge in judges:
        scores += [b for b in judge.bottoms if b in learned] or judge.bottoms[:1]
    targets = {blob for judge in judges for blob in judge.bottoms}.difference(scores)
    sources = needed_for(layers, targets)
    labels = targets.union(*(layer.bottoms for layer in sources))
    labels &= {top for layer in sources if layer.is_input for top in layer.tops}
    # An autoencoder's target is also its picture, which reaches it by first bottoms.
    main = set(scores)
    for layer in reversed(layers):
        if not main.isdisjoint(layer.tops):
            main.update(layer.bottoms[:1])
    verdicts = (top for judge in judges for top in judge.tops)
    cut = downstream(layers, [*(labels - main), *verdicts])
    for layer in layers:
        if not cut.isdisjoint(layer.tops):
            scores += [blob for blob in layer.bottoms if blob in learned]
    return scores, cut


def _learns(layer: Layer) -> bool:
    blocks = (entries[0].value for entries in layer.fields.entries.values())
    return any(isinstance(one, Message) and one.has("num_output") for one in blocks)
