"""The meanings that forks give to the same text, and what tells them apart."""

from collections.abc import Sequence
from typing import NamedTuple

from caffe2torch.dialects import clues
from caffe2torch.dialects.clues import Clue, blobs, kind, sets

STOCK = "stock"
SHARED_NORMS = "BatchNorm sharing"
_SIGMOID_LOSS = "SigmoidCrossEntropyLoss"

# For each dialect, the topics to which its fork gives a meaning of its own. A topic is
# a layer type or a part of one, and a meaning is named after its dialect.
DIALECTS: dict[str, tuple[str, ...]] = {
    "bvlc": (),
    "pspnet": (
        *("Accuracy", "Exp", "InfogainLoss", "bilinear filler"),
        *(_SIGMOID_LOSS, SHARED_NORMS),
    ),
    "hed": ("Crop", _SIGMOID_LOSS),
    "rcf": (_SIGMOID_LOSS,),
    "cpfp": ("Pooling", _SIGMOID_LOSS),
    "msrnet": ("Interp", _SIGMOID_LOSS),
    "segnet": ("Accuracy", "BN", "SoftmaxWithLoss"),
    "faceboxes": ("PriorBox",),
    "darknet-tiny": ("Pooling",),
    "nvcaffe": ("BatchNorm",),
}
# The topics whose meaning changes shapes, so that a wrong one may show as a misfit.
SHAPING = ("Pooling", "PriorBox", "Interp")

# A clue, followed by the meanings that it allows, the likeliest first.
Rule = tuple[Clue, str] | tuple[Clue, str, str]


class Topic(NamedTuple):
    proofs: Sequence[Rule] = ()  # in a layer of this type; the first that holds counts
    hints: Sequence[Rule] = ()  # in any layer of the net; likewise
    doubt: Clue | None = None  # where this holds and nothing else tells, the user must
    choices: str = ""
    default: str = STOCK
    origin: str = STOCK  # the fork that the stock meaning is from, if BVLC has none


_PSPNET_BN = sets(
    "slope_filler", "bias_filler", "frozen", "momentum", "eps", within="bn_param"
)
_SEGNET_BN = sets("bn_mode", within="bn_param")
_TWO_BLOB_BN = sets("scale_filler", "shift_filler", within="bn_param")
_DSS = sets("normalize", within="image_data_param")
_CPFP_LOSS = sets("weight", within="loss_param")
_CPFP: list[Rule] = [(_CPFP_LOSS, "cpfp"), (kind("add_weight.addWeight"), "cpfp")]
_SEGNET_LOSS = sets("weight_by_label_freqs", "class_weighting", within="loss_param")
_SEGNET: list[Rule] = [
    (kind("DenseImageData"), "segnet"),
    (_SEGNET_LOSS, "segnet"),
    (sets("sample_weights_test", within="dropout_param"), "segnet"),
    (_SEGNET_BN, "segnet"),
]
_PARSENET = (
    kind("UnPooling"),
    sets("bin_size", "bin_h", within="pooling_param"),
    sets("filter_stride", "filter_stride_h", within="convolution_param"),
)
_PSPNET: list[Rule] = [
    # Later forks took PSPNet's layers into a newer Caffe, as these types show.
    (kind("Crop", "InterpAdvance", "AttPooling", "ReNetLSTM", "BNplus"), STOCK),
    (kind("Interp", "SpatialProduct"), "pspnet"),
    (_PSPNET_BN, "pspnet"),
]

TOPICS: dict[str, Topic] = {
    "Crop": Topic(
        proofs=[(sets("crop_param"), STOCK), (clues.old_format, "hed")],
        hints=[
            (kind("AutoCrop"), STOCK),
            *((clue, "hed") for clue in _PARSENET),
            (clues.unmappable, STOCK),
            (_DSS, STOCK),
            (kind("MultiStageMeanfield"), "hed"),
        ],
        doubt=clues.shifted,
        choices="--dialect hed: HED, DVA, CRF-RNN, ParseNet, U-Net and the first FCNs\n"
        "--dialect bvlc: DSS, RAS, RADF and nets made for stock Caffe\n"
        "A first convolution with pad 35 or 100, or unpadded ones, suggest hed; pad 5 "
        "suggests the DSS family.",
    ),
    _SIGMOID_LOSS: Topic(
        proofs=[(_CPFP_LOSS, "cpfp")],
        hints=[
            (kind("AutoCrop"), "rcf"),
            *_CPFP,
            (_DSS, STOCK),
            (kind("AttPooling", "ReNetLSTM", "ConvLSTM"), STOCK),
            (kind("ImageLabelmapData", "ImageSegData"), ""),  # no later hint counts
            *_PSPNET,
        ],
        doubt=clues.behind_fork_data,
        choices="--dialect bvlc: DSS, RAS, RADF, DHSNet, PiCANet and SSAV (plain)\n"
        "--dialect hed: HED (balanced by class)\n"
        "--dialect rcf: RCF (balanced, negatives times 1.1)\n"
        "--dialect cpfp: CPFP (balanced, and pooling rounds down)\n"
        "--dialect msrnet: MSRNet (positives times 10)",
    ),
    "BN": Topic(
        proofs=[
            (_PSPNET_BN, STOCK),
            (_SEGNET_BN, "segnet"),
            (
                sets(
                    *("var_eps", "decay", "moving_average", "across_spatial"),
                    within="bn_param",
                ),
                "parsenet",
            ),
            (_TWO_BLOB_BN, "segnet", "parsenet"),
            (blobs(4), STOCK),
            (blobs(2), "segnet", "parsenet"),
        ],
        hints=[
            *_SEGNET,
            *((clue, "parsenet") for clue in _PARSENET),
            (kind("Interp", "InterpAdvance", "SpatialProduct", "ConvLSTM"), STOCK),
        ],
        doubt=clues.bare,
        choices="--dialect pspnet: PSPNet, ICNet, AFNet and SSAV (stored statistics)\n"
        "--dialect segnet: SegNet, ENet, DeconvNet and Amulet (batch statistics)\n"
        "A caffemodel that holds this layer would settle it too.",
        origin="pspnet",
    ),
    "Normalize": Topic(
        proofs=[
            (sets("norm_param"), STOCK),
            (sets("normalize_param"), "normface"),
            (blobs(1), STOCK),
        ],
        hints=[(kind("PriorBox", "DetectionOutput", "UnPooling"), STOCK)],
        doubt=clues.bare_without_caffemodel,
        choices="Give the caffemodel, or add one of these to the layer:\n"
        "norm_param {}: SSD, ParseNet and DGRL (with a learned scale)\n"
        "normalize_param {}: NormFace (each pixel, with no scale)",
        default="normface",  # the only kind that saves no blob
        origin="ssd",
    ),
    "BatchNorm": Topic(
        proofs=[
            (
                sets(
                    *("scale_bias", "scale_filler", "bias_filler"),
                    within="batch_norm_param",
                ),
                "nvcaffe",
            ),
            (blobs(5), "nvcaffe"),
        ],
        hints=[(clues.nvcaffe_files, "nvcaffe"), (sets(*clues.PRECISIONS), "nvcaffe")],
    ),
    # For some months of 2016, Caffe dropped a BatchNorm's three `param` blocks.
    SHARED_NORMS: Topic(
        hints=[(kind("Interp", "ImageSegData", "SegAccuracy"), "pspnet")],
        doubt=clues.saved_apart,
        choices="--dialect pspnet: DeepLab v2, and Caffe of late 2016 (each its own)\n"
        "--dialect bvlc: Caffe 1.0 (the last copy serves all)",
    ),
    "norm_param": Topic(
        hints=[
            (kind("AttPooling", "ReNetLSTM"), "picanet"),
            (kind("UnPooling", "BN"), "parsenet"),
        ],
        origin="ssd",
    ),
    "SoftmaxWithLoss": Topic(proofs=[(_SEGNET_LOSS, "segnet")], hints=_SEGNET),
    "SmoothL1Loss": Topic(
        proofs=[
            (sets("smooth_l1_loss_param"), STOCK),
            (clues.bottoms(4), STOCK),
            (sets("loss_param"), "rfcn"),
        ],
        hints=[(kind("PSROIPooling", "BoxAnnotatorOHEM"), "rfcn")],
        origin="faster-rcnn",
    ),
    "Pooling": Topic(hints=_CPFP),
    "Accuracy": Topic(hints=[*_SEGNET, *_PSPNET]),
    "Exp": Topic(hints=_PSPNET),
    "InfogainLoss": Topic(
        proofs=[(sets("axis", within="infogain_loss_param"), STOCK)], hints=_PSPNET
    ),
    "bilinear filler": Topic(hints=_PSPNET),
    "Interp": Topic(origin="pspnet"),
    "PriorBox": Topic(origin="ssd"),
}
