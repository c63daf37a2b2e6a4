"""FaceBoxes."""

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.ssd import Prior, cell_priors, prior_box, spread_priors


@computes("PriorBox", meaning="faceboxes")
def dense_prior_box(layer: Context, x: Array, image: Array) -> Array:
    def squares(size: int) -> list[Prior]:
        shifts = range(-16, 16, size // 4) if size in (32, 64) else range(1)
        return [(dx, dy, size - 1, size - 1) for dy in shifts for dx in shifts]

    p = layer.fields.prior_box_param
    if p.reduce_boxes:
        return prior_box(layer, x, image)
    return spread_priors(p, list(cell_priors(p, squares)), x, image)
