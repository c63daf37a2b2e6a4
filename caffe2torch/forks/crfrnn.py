"""CRF-RNN's conditional random field."""

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.net.tables import read_numbers
from caffe2torch.plugin import (
    PLAIN,
    LayerContext,
    Value,
    Weight,
    converts,
    dimensions,
    module,
)

_UNUSED_FIELDS = (
    *("compatibility_mode", "threshold"),
    *("spatial_filter_weight", "forced_spatial_filter_weight"),
    *("bilateral_filter_weight", "forced_bilateral_filter_weight"),
)


@converts("MultiStageMeanfield", traits=PLAIN)
def mean_field(layer: LayerContext, unary: Value, start: Value, image: Value) -> Value:
    """CRF-RNN's mean-field steps, filtered on a permutohedral lattice."""
    p = layer.fields.multi_stage_meanfield_param
    for name in filter(p.has, ("spatial_weight", "bilateral_weight")):
        raise layer.error(
            f"sets {name}, so it is the continuous CRF of danxuhk/ContinuousCRF-CNN, "
            "which has other formulas than CRF-RNN's layer of this type. To convert "
            "the part before, name its last blob with --output."
        )
    p.ignore(*_UNUSED_FIELDS)
    layer.expect_rank(unary, 4)
    batch, classes, *size = unary.shape
    if start.shape != unary.shape:
        raise layer.mismatch(unary, start)
    if image.shape != (batch, 3, *size):
        raise layer.error(
            f"needs the image, {dimensions((batch, 3, *size))}, as its third bottom, "
            f"but {image.name!r} is {dimensions(image.shape)}."
        )
    if p.num_iterations < 2:
        raise layer.error("needs num_iterations to be 2 or more.")
    thetas = (p.theta_alpha, p.theta_beta, p.theta_gamma)
    if not all(theta > 0 for theta in thetas):
        raise layer.error("needs theta_alpha, theta_beta and theta_gamma above 0.")
    names = ("spatial", "bilateral", "compatibility")
    weights = {name: _matrix(layer, name, classes) for name in names}
    field = module("MeanField", classes, p.num_iterations, *thetas)
    return layer.module(field, unary, start, image, weights=weights)


def _matrix(layer: LayerContext, name: str, classes: int) -> Weight:
    """The next blob. Caffe starts the filters' from files, and the last as Potts."""
    is_saved = len(layer.saved_blobs) > layer.weights_taken
    weight = layer.weight([classes, classes])
    if is_saved or not layer.options.init_missing:
        return weight
    diagonal = [-1.0] * classes
    if name != "compatibility":
        diagonal = _first_weights(layer, f"{name}.par", classes)
    matrix = np.diag(diagonal).astype(np.float32)
    layer.supply.blobs[weight.slot] = matrix  # for the reference to see
    return weight.holding(matrix, weight.inverse)


def _first_weights(layer: LayerContext, file: str, classes: int) -> list[float]:
    try:
        numbers = read_numbers(layer.source, file)
    except ConversionError:
        numbers = []
    if len(numbers) < classes:
        raise layer.error(
            f"has no saved weights, so as in Caffe it needs {classes} numbers, one a "
            f"class, in the file {file}. Put that beside the prototxt, or give the "
            "caffemodel."
        )
    return numbers[:classes]
