"""Small random nets of the layers that Caffe 1.0 has."""

import re

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support.nets import layer
from support.parity import net_text

WINDOW = "<kernel_size: <1-4>|kernel_h: <1-4> kernel_w: <1-3>> <|stride: <1-4>>"
PAD = "<|pad: <0-2>|pad_h: <0-2> pad_w: <0-1>>"
FILTERS = (
    f"convolution_param {{ num_output: <2|4|6> {WINDOW} {PAD} <||dilation: 2> "
    "<||group: 2> <|bias_term: false> <|||||axis: <-3-2>> }"
)
POOL = f"pooling_param {{ pool: <MAX|AVE> {WINDOW} {PAD} }}"
AXIS = "<|axis: <-2-3>>"
NORMALIZATION = "<|normalization: <FULL|VALID|BATCH_SIZE|NONE>>"
LOSS = f"loss_param {{ <|ignore_label: 1> {NORMALIZATION} }}"
# Type, bottoms and fields. "<a|b>" picks one, and "<1-4>" a number. Of the bottoms, "x"
# is the latest blob, "s" one of its shape, "a" any, and the others are labels: "c" one
# for each pixel, "n" for each sample, "e" for each element.
LAYERS = [
    *[("Convolution", "x", FILTERS), ("Pooling", "x", POOL)] * 4,
    *[("Deconvolution", "x", FILTERS)] * 2,
    ("Im2col", "x", f"convolution_param {{ {WINDOW} {PAD} <|dilation: 2> }}"),
    ("Pooling", "x", "pooling_param { pool: <MAX|AVE> global_pooling: true }"),
    ("SPP", "x", "spp_param { pool: <MAX|AVE> pyramid_height: <1-3> }"),
    (
        "InnerProduct",
        "x",
        f"inner_product_param {{ num_output: <2-5> {AXIS} <|transpose: true> }}",
    ),
    (
        "LRN",
        "x",
        (
            "lrn_param { local_size: <1|3|5> alpha: 0.<1-9> <|beta: 0.5> <|k: 2> "
            "<|norm_region: WITHIN_CHANNEL> }"
        ),
    ),
    ("BatchNorm", "x", "batch_norm_param { <|eps: 0.1> }"),
    ("MVN", "x", "mvn_param { <|across_channels: true> normalize_variance: false }"),
    ("Scale", "x", f"scale_param {{ {AXIS} <|num_axes: <-1-2>> <|bias_term: true> }}"),
    ("Scale", "xs", "scale_param { axis: 0 <|bias_term: true> }"),
    ("Bias", "x", f"bias_param {{ {AXIS} <|num_axes: <-1-2>> }}"),
    ("Eltwise", "xs", "eltwise_param { <|operation: <PROD|MAX>|coeff: [2, -0.5]> }"),
    ("Concat", "xs", f"concat_param {{ {AXIS} }}"),
    ("Slice", "x", f"slice_param {{ {AXIS} <|slice_point: <1-2>> }}"),
    ("Crop", "ax", "crop_param { axis: <1|2|2|3|-1> <|offset: <0-2>> }"),
    ("Tile", "x", f"tile_param {{ {AXIS} tiles: <1-3> }}"),
    ("Flatten", "x", f"flatten_param {{ {AXIS} <|end_axis: <-2-3>> }}"),
    (
        "Reshape",
        "x",
        (
            "reshape_param { shape { dim: <[0, -1]|[0, 0, -1, 1]|[-1, 2]|[1, 0, -1]> } "
            f"{AXIS} <||num_axes: <0-2>> }}"
        ),
    ),
    (
        "Reduction",
        "x",
        f"reduction_param {{ operation: <SUM|ASUM|SUMSQ|MEAN> {AXIS} <|coeff: -2> }}",
    ),
    (
        "ArgMax",
        "x",
        "argmax_param { <|axis: <-1-2>> top_k: <1-2> <|out_max_val: true> }",
    ),
    ("Softmax", "x", f"softmax_param {{ {AXIS} }}"),
    ("ReLU", "x", "relu_param { <|negative_slope: <0.1|-0.5>> }"),
    ("PReLU", "x", "prelu_param { <|channel_shared: true> }"),
    ("ELU", "x", "elu_param { <|alpha: 0.5> }"),
    ("Power", "x", "power_param { power: <1-3> scale: 0.<1-9> shift: <-1-1> }"),
    ("Exp", "x", "exp_param { <|base: 2> scale: 0.1 shift: <-1-1> }"),
    ("Log", "x", "log_param { <|base: 2> scale: 0.1 shift: 9 }"),
    ("<Sigmoid|TanH|AbsVal|BNLL|Dropout|Threshold>", "x", ""),
    ("EuclideanLoss", "xs", ""),
    ("SoftmaxWithLoss", "xc", LOSS),
    ("SigmoidCrossEntropyLoss", "xe", LOSS),
    ("HingeLoss", "xn", "hinge_loss_param { <|norm: L2> }"),
    # No Accuracy: Caffe changed its rule for ties after 1.0.
]
# Only these run in place, and only after a layer whose backward pass ignores its top.
# Otherwise Caffe's gradient is not the derivative.
IN_PLACE = ("TanH", "BatchNorm", "Dropout")
OVERWRITABLE = ("Convolution", "Deconvolution", "InnerProduct")


def fill(template, rng):
    def pick(match):
        if bounds := re.fullmatch(r"(-?\d+)-(\d+)", match[1]):
            return str(rng.randint(*map(int, bounds.groups())))
        return rng.choice(match[1].split("|"))

    while "<" in template:
        template = re.sub(r"<([^<>]*)>", pick, template)
    return template


def random_net(nets, rng):
    """Layers, input shapes and outputs. Now and then the last layer is refused."""
    x = (
        rng.randint(1, 3),
        rng.choice([2, 3, 4]),
        rng.randint(3, 11),
        rng.randint(3, 11),
    )
    text, inputs, blobs, latest = "", {"x": x}, {"x": x}, "x"
    outputs, previous, length = [], None, rng.randint(1, 6)
    while text.count("\n") < length:
        type, kinds, fields = (fill(part, rng) for part in rng.choice(LAYERS))
        name, shape = f"l{text.count(chr(10))}", blobs[latest]
        labels = {"c": shape[:1] + shape[2:], "n": shape[:1], "e": shape}.get(kinds[-1])
        if kinds[-1] in "cn" and shape[1:2] < (2,):  # the labels are 0 and 1
            continue
        trial = {**inputs, "label": labels} if labels else inputs
        choices = {"x": [latest], "a": list(blobs)}
        choices["s"] = [blob for blob in blobs if blobs[blob] == shape]
        bottoms = [rng.choice(choices.get(kind, ["label"])) for kind in kinds]
        has_mask = type == "Pooling" and "MAX" in fields and rng.random() < 0.3
        tops = [name, f"{name}b"] if type == "Slice" or has_mask else [name]
        if type in IN_PLACE and previous in OVERWRITABLE:
            tops = [latest]
        longer = text + layer(type, name, *bottoms, top=tops, fields=fields)
        prototxt = nets.prototxt(net_text(longer, trial))
        unread = [blob for blob in outputs if blob not in bottoms] + tops
        try:
            options = Options(outputs=unread, init_missing=True)
            graph = prepare(prototxt, None, options).tree.graph
        except caffe2torch.ConversionError:
            if rng.random() < 0.15:
                return longer, trial, unread
            continue
        text, inputs, outputs, latest = longer, trial, unread, tops[0]
        previous = type
        blobs.update((top, graph.outputs[top].shape) for top in tops)
        if labels or not blobs[latest]:
            break
    return text, inputs, outputs
