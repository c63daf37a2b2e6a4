"""NormFace."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.shapes import as_4d


@computes("Normalize", meaning="normface")
def normface_normalize(layer: Context, x: Array) -> list[Array]:
    order = 1 if layer.fields.normalize_param.normalize_type == "L1" else 2
    x = as_4d(x)
    length = ((abs(x) ** order).sum(1, keepdims=True) + 1e-6) ** (1 / order)
    return [x / length, length]
