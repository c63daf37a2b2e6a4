"""The files that the user named, as a net and its weights."""

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.options import Options
from caffe2torch.reader.files import AnyPath, open_file
from caffe2torch.reader.net import Net, read_net
from caffe2torch.reader.weights import SavedWeights


def read_sources(
    prototxt: AnyPath, weights: AnyPath | None, options: Options
) -> tuple[Net, SavedWeights]:
    text_file = open_file(prototxt)
    weights_file = None if weights is None else open_file(weights)
    net = read_net(text_file, options.phase, options.stages, options.level)
    inputs = [
        top.name for layer in net.layers if not layer.bottoms for top in layer.tops
    ]
    for name in options.input_shapes or ():
        if name not in inputs:
            raise ConversionError(
                f"{net.file} has no input {name!r}.{did_you_mean(name, inputs)}"
            )
    return net, SavedWeights(net, weights_file)
