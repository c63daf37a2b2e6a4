"""V-Net's Python layer."""

import math

from caffe2torch.compiler.layers.losses import loss_if_weighted
from caffe2torch.plugin import LayerContext, Value, converts, dimensions, module


@converts("pyLayer.DiceLoss", traits=loss_if_weighted({0: "fractions", 1: "flags"}))
def dice_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """The sum of the images' Dice scores, with a gradient that raises them."""
    layer.expect_rank(scores, 3)
    batch, classes, voxels = scores.shape
    if classes != 2 or math.prod(labels.shape) != batch * voxels:
        raise layer.error(
            f"needs two channels of probabilities and a label for each voxel, not "
            f"{dimensions(scores.shape)} and {dimensions(labels.shape)}."
        )
    layer.fields.python_param.ignore("param_str")
    dice = module("DiceScore", sum(layer.fields.loss_weight) or 1.0)
    return layer.module(dice, scores, labels, shape=(1,))
