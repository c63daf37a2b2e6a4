"""waifu2x."""

from caffe2torch.reference.context import Array, Context, computes


@computes("CropCenter")
def crop_center(layer: Context, x: Array) -> Array:
    for axis, margin in enumerate(layer.fields.crop_center_param.crop_size):
        x = x.take(range(margin, x.shape[axis] - margin), axis)
    return x
