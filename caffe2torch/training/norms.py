"""`--trainable-norm`."""

from caffe2torch.reader.layer import Blob
from caffe2torch.reader.message import Entry, Message
from caffe2torch.reader.net import Net


def unfreeze_norms(net: Net) -> None:
    """Edit the net's fields, so that its norms follow the batch and learn."""
    normalized: set[Blob] = set()
    for layer in net.layers:
        fields = layer.fields
        if layer.type == "BN":
            if fields.bn_param.has("frozen"):
                fields.bn_param.entries["frozen"] = [Entry(False, fields.line)]
            _let_learn(fields)
        elif layer.type == "BatchNorm":
            if fields.batch_norm_param.use_global_stats:
                del fields.batch_norm_param.entries["use_global_stats"]
            normalized.update(layer.tops)
        elif layer.type == "Scale" and normalized.intersection(layer.bottoms):
            _let_learn(fields)


def _let_learn(fields: Message) -> None:
    """Give the first two blobs, the scale and the shift, a rate if they have none."""
    for spec in fields.param[:2]:
        if spec.lr_mult == 0:
            del spec.entries["lr_mult"]
