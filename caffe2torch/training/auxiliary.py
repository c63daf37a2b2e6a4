"""PSPNet's auxiliary classifier, on any inner map."""

from dataclasses import replace

from caffe2torch.dialects import Dialect
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.graph import Graph, Node, Value, module
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.build import build_graph
from caffe2torch.options import Options
from caffe2torch.reader.files import SourceFile
from caffe2torch.reader.layer import Blob
from caffe2torch.reader.net import Net, read_net
from caffe2torch.reader.weights import SavedWeights
from caffe2torch.training.added_losses import loss_node
from caffe2torch.training.objective import Objective, blob_values, unique, upstream

_WIDTH = 256
# In Caffe's terms, so that it is verified, trained and saved like any other layers.
_HEAD = """
input: "features" input_shape {{ dim: {shape} }}
layer {{
  name: "{aux}_conv" type: "Convolution" bottom: "features" top: "{aux}_conv"
  param {{ lr_mult: {rate} }}
  convolution_param {{
    num_output: {width} kernel_size: 3 pad: 1 bias_term: false
    weight_filler {{ type: "msra" }}
  }}
}}
layer {{
  name: "{aux}_bn" type: "BatchNorm" bottom: "{aux}_conv" top: "{aux}_conv"
  batch_norm_param {{ moving_average_fraction: 0.95 }}
}}
layer {{
  name: "{aux}_scale" type: "Scale" bottom: "{aux}_conv" top: "{aux}_conv"
  param {{ lr_mult: {rate} decay_mult: 0 }} param {{ lr_mult: {rate} decay_mult: 0 }}
  scale_param {{ bias_term: true }}
}}
layer {{ name: "{aux}_relu" type: "ReLU" bottom: "{aux}_conv" top: "{aux}_conv" }}
layer {{
  name: "{aux}_dropout" type: "Dropout" bottom: "{aux}_conv" top: "{aux}_conv"
  dropout_param {{ dropout_ratio: 0.1 }}
}}
layer {{
  name: "{aux}_classifier" type: "Convolution" bottom: "{aux}_conv" top: "{aux}_scores"
  param {{ lr_mult: {rate} }} param {{ lr_mult: {rate} decay_mult: 0 }}
  convolution_param {{
    num_output: {classes} kernel_size: 1 weight_filler {{ type: "gaussian" std: 0.01 }}
  }}
}}
"""


def add_auxiliary_head(
    objective: Objective, net: Net, supply: BlobSupply, options: Options
) -> Objective:
    """A second classifier on `aux_from`, scored as the main one is."""
    if options.aux_from is None:
        return objective
    graph, main = objective.graph, objective.main_loss("--aux-from")
    (blob,), logits = net.outputs([options.aux_from]), main.inputs[0]
    trunk = upstream(graph, [logits])
    features = _features(graph, trunk, blob)
    # It learns as fast as the main classifier, which is the last layer with weights.
    last = [next(iter(node.weights.values())) for node in trunk if node.weights][-1:]
    names = [name for layer in net.layers for name in (layer.name, *layer.fields.top)]
    aux = unique("aux", {name.rpartition("_")[0] for name in names})
    text = _HEAD.format(
        aux=aux,
        shape=list(features.shape),
        width=min(_WIDTH, features.shape[1]),
        classes=logits.shape[1],
        rate=sum(weight.lr_mult for weight in last) or 1,
    )
    head = _build(text, net, blob, supply)
    scores = head.nodes[-1].outputs[0]
    resized = Value(f"{aux}_interp", logits.shape)
    assert main.module
    resize, shape = module("InterpLike"), main.outputs[0].shape
    nodes = [
        replace(head.nodes[0], inputs=(features,)),
        *head.nodes[1:],
        Node(resized.name, "resize", (scores, logits), (resized,), (), resize),
        loss_node(f"{aux}_loss", main.module, resized, *main.inputs[1:], shape=shape),
    ]
    tops = {layer: values for layer, values in head.tops.items() if layer.bottoms}
    graph = replace(graph, tops={**graph.tops, **tops})
    objective = replace(objective, graph=graph, head=next(iter(tops)))
    return objective.adding(nodes, options.aux_weight)


def _features(graph: Graph, trunk: list[Node], blob: Blob) -> Value:
    found = blob_values(graph).get(blob)
    if found is None or not any(found in node.inputs for node in trunk):
        raise ConversionError(
            f"The logits do not depend on {blob.name!r}. Give --aux-from an inner "
            "blob, such as the end of the fourth stage."
        )
    if len(found.shape) != 4:
        raise ConversionError(
            f"--aux-from needs a map, but {blob.name!r} is {dimensions(found.shape)}."
        )
    return found


def _build(text: str, net: Net, blob: Blob, supply: BlobSupply) -> Graph:
    """The head's graph. Its weights come from the caffemodel, or else from fillers."""
    head = read_net(SourceFile(net.file.path, memoryview(text.encode())), "train")
    source, first, *rest = head.layers
    layers = (replace(source, tops=(blob,)), replace(first, bottoms=(blob,)), *rest)
    head = replace(head, layers=layers)
    saved = SavedWeights(head, supply.saved.file)
    dialect = Dialect(head, saved, "bvlc")
    own = BlobSupply(saved, dialect, init_missing=True)
    graph = build_graph(head, own, dialect, Options(phase="train"))
    supply.missing.update(own.missing)
    supply.saved.blobs.update(saved.blobs)
    unused = set(saved.unused)
    supply.saved.unmatched = [x for x in supply.saved.unmatched if x.name in unused]
    return graph
