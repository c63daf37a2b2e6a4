"""PSPNet's auxiliary classifier, on any inner map."""

from dataclasses import replace

from caffe2torch.compiler.ir.graph import Graph, Node, Value, module
from caffe2torch.compiler.lowering.blobs import BlobSupply
from caffe2torch.compiler.lowering.build import lower
from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.objective.added_losses import loss_node
from caffe2torch.compiler.objective.objective import Objective, unique
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.files import SourceFile
from caffe2torch.net.layer import Blob
from caffe2torch.net.net import read_net
from caffe2torch.net.weights import SavedWeights
from caffe2torch.options import Options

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
    objective: Objective, sources: Sources, supply: BlobSupply
) -> Objective:
    """A second classifier on `aux_from`, scored as the main one is."""
    net, options = sources.net, sources.options
    if options.aux_from is None:
        return objective
    graph, main = objective.graph, objective.main_loss("--aux-from")
    (blob,), logits = net.outputs([options.aux_from]), main.inputs[0]
    trunk = graph.flow.upstream([logits])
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
    head = _build(text, sources, blob, supply)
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
    found = graph.values.get(blob)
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


def _build(text: str, main: Sources, blob: Blob, supply: BlobSupply) -> Graph:
    """The head's graph. Its weights come from the caffemodel, or else from fillers."""
    options = Options(phase="train", dialect="bvlc", init_missing=True)
    file = SourceFile(main.net.file.path, memoryview(text.encode()))
    head = read_net(file, options, built_in().traits)
    source, first, *rest = head.layers
    layers = (replace(source, tops=(blob,)), replace(first, bottoms=(blob,)), *rest)
    head = replace(head, layers=layers)
    saved = SavedWeights(head, main.weights.source)
    lowering = lower(Sources(head, saved, options, built_in()))
    supply.missing.update(lowering.supply.missing)
    supply.blobs.update(lowering.supply.blobs)
    return lowering.graph()
