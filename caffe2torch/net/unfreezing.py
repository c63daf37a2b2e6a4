"""`--trainable-norm`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from caffe2torch.net.layer import Blob, Layer


def unfrozen(layers: Iterable[Layer]) -> Iterator[Layer]:
    """The layers, with batch norms that follow the batch, and learn their scales."""
    normalized: set[Blob] = set()
    for layer in layers:
        unfreeze = layer.traits.unfreeze
        if unfreeze or (layer.traits.affine and normalized.intersection(layer.bottoms)):
            layer = replace(layer, fields=layer.fields.copy())
            if unfreeze:
                unfreeze(layer.fields)
                normalized.update(layer.tops)
            for spec in layer.fields.param[:2]:  # the scale's and the shift's, if any
                if spec.lr_mult == 0:
                    del spec.entries["lr_mult"]
        yield layer
