"""What a net returns when the user names no output."""

from collections.abc import Sequence

from caffe2torch.formats.message import Message
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Blob, Layer


def default_outputs(layers: Sequence[Layer], phase: str) -> list[Blob]:
    """Caffe's outputs, the unread blobs; but at test, what the losses would score."""
    flow = Flow(layers)
    made = [top for layer in layers if not layer.is_data for top in layer.tops]
    unread = [blob for blob in made if not flow.readers[blob]]
    inputs = {top for layer in layers if layer.is_input for top in layer.tops}
    sinks = [layer for layer in layers if not layer.tops]
    silenced = [b for x in sinks if x.traits.sink == "discards" for b in x.bottoms]
    written = [b for x in sinks if x.traits.sink == "writes" for b in x.bottoms]
    scores, cut = _scores(flow, inputs) if phase == "test" else ([], set())
    for choice in ([*unread, *scores, *written], silenced):
        kept = [blob for blob in choice if blob not in cut]
        if computed := [blob for blob in kept if blob not in inputs]:
            chosen = computed if cut or sinks else kept
            return sorted({blob.name: blob for blob in sorted(chosen)}.values())
    return sorted(unread)


def _scores(flow: Flow[Layer], inputs: set[Blob]) -> tuple[list[Blob], set[Blob]]:
    """The last blobs that need no label, and the blobs to cut off after them."""
    learned = flow.downstream(t for x in flow.order if _learns(x) for t in x.tops)

    def scored(layer: Layer) -> Sequence[Blob]:
        return [blob for blob in layer.bottoms if blob in learned] or layer.bottoms[:1]

    def labels_of(scorers: Sequence[Layer]) -> set[Blob]:
        scores = {blob for layer in scorers for blob in scored(layer)}
        targets = {blob for layer in scorers for blob in layer.bottoms} - scores
        # An autoencoder's target is also its image, which reaches it by first bottoms.
        main = flow.upstream(scores, through=lambda layer: layer.bottoms[:1])
        read = targets.union(*(layer.bottoms for layer in flow.upstream(targets)))
        return (read & inputs).difference(scores, *(x.bottoms[:1] for x in main))

    scorers = [x for x in flow.order if x.traits.loss or x.traits.metric]
    labels = labels_of(scorers)
    for layer in flow.order:
        is_last = not any(x.tops for top in layer.tops for x in flow.readers[top])
        if is_last and not layer.traits.known and len(layer.bottoms) > 1:
            own = labels_of([layer])
            if any(blob in labels or _is_label(blob, layer, flow) for blob in own):
                scorers.append(layer)
    verdicts = (top for layer in scorers for top in layer.tops)
    cut = flow.downstream([*labels_of(scorers), *verdicts])
    scores = [blob for layer in scorers for blob in scored(layer)]
    for layer in flow.order:
        if not cut.isdisjoint(layer.tops):
            scores += [blob for blob in layer.bottoms if blob in learned]
    return scores, cut


def _is_label(blob: Blob, reader: Layer, flow: Flow[Layer]) -> bool:
    """Whether the file says so of an input that only a last, unknown layer shows."""
    before = flow.downstream([blob], lambda x, _: () if x is reader else x.tops)
    if any(_learns(layer) for one in before for layer in flow.readers[one]):
        return False
    is_weighted = any(reader.fields.loss_weight)
    return flow.makers[blob].is_data or is_weighted or blob.name == "label"


def _learns(layer: Layer) -> bool:
    blocks = (entries[0].value for entries in layer.fields.entries.values())
    return any(isinstance(one, Message) and one.has("num_output") for one in blocks)
