"""The evidence that weighs several forks against each other, the strongest first.

Each fork names its own meanings, and may bring evidence that comes before this.
"""

from caffe2torch.dialects import clues
from caffe2torch.dialects.clues import Files, blobs, kind, sets
from caffe2torch.dialects.topics import SHARED_NORMS, STOCK, Rule
from caffe2torch.forks import intel, nvcaffe
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import topic

_PSPNET_BN = sets(
    "slope_filler", "bias_filler", "frozen", "momentum", "eps", within="bn_param"
)
_SEGNET_BN = sets("bn_mode", within="bn_param")
_TWO_BLOB_BN = sets("scale_filler", "shift_filler", within="bn_param")
_NVCAFFE_SCALE = sets("scale_filler", within="batch_norm_param")
_INTEL_NORM = sets(
    *("filler", "bias_term", "use_weight_bias", "stats_batch_size"),
    within="batch_norm_param",
)
_DSS = sets("normalize", within="image_data_param")
_FORK_DATA = clues.fed_by("ImageLabelmapData", "ImageSegData")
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


def for_dss(layer: Layer, files: Files) -> str | None:
    """A known net of HED's fork, edited so that only DSS's fork reads it."""
    if not files.known or files.known.dialect not in ("hed", "deepskeleton"):
        return None
    fed = (x for x in files.net.layers if x.is_input and _DSS(x, files))
    return next((f"is fed by {x.name!r}, which sets normalize" for x in fed), None)


def from_hed(layer: Layer, files: Files) -> str | None:
    if files.once(_has_bare_crop):
        return "is in a net that crops as HED does, whose forks weigh this loss"
    return None


def _has_bare_crop(files: Files) -> bool:
    return any(not x.fields.has("crop_param") for x in files.by_kind.get("Crop", ()))


topic(
    "Crop",
    proofs=[(sets("crop_param"), STOCK), (clues.old_format, "hed")],
    signs=[(for_dss, STOCK)],
    hints=[
        (kind("AutoCrop"), STOCK),
        *((clue, "hed") for clue in _PARSENET),
        (clues.unmappable, STOCK),
        (_DSS, STOCK),
        (kind("MultiStageMeanfield"), "hed"),
    ],
    doubts=[clues.shifted],
    choices=[
        "--dialect hed: HED, DVA, CRF-RNN, ParseNet, U-Net and the first FCNs",
        "--dialect bvlc: DSS, RAS, RADF and nets made for stock Caffe",
        "A first convolution with pad 35 or 100, or unpadded ones, suggest hed.",
        "One with pad 5 suggests the DSS family.",
    ],
)
topic(
    "SigmoidCrossEntropyLoss",
    proofs=[(_CPFP_LOSS, "cpfp")],
    signs=[(for_dss, STOCK)],
    hints=[
        (kind("AutoCrop"), "rcf"),
        *_CPFP,
        (_DSS, STOCK),
        (kind("AttPooling", "ReNetLSTM", "ConvLSTM"), STOCK),
        (_FORK_DATA, ""),
        (from_hed, ""),
        *_PSPNET,
    ],
    doubts=[_FORK_DATA, from_hed],
    choices=[
        "--dialect bvlc: DSS, RAS, RADF, DHSNet, PiCANet and SSAV (plain)",
        "--dialect hed: HED (balanced by class)",
        "--dialect rcf: RCF (balanced, negatives times 1.1)",
        "--dialect cpfp: CPFP (balanced, and pooling rounds down)",
        "--dialect msrnet: MSRNet (positives times 10)",
    ],
)
topic(
    "BN",
    proofs=[
        (_PSPNET_BN, STOCK, "invstd"),
        (_SEGNET_BN, "segnet"),
        (
            sets(
                *("var_eps", "decay", "moving_average", "across_spatial"),
                within="bn_param",
            ),
            "parsenet",
        ),
        (_TWO_BLOB_BN, "segnet", "parsenet"),
        (blobs(4), STOCK, "invstd"),
        (blobs(2), "segnet", "parsenet"),
    ],
    hints=[
        *_SEGNET,
        *((clue, "parsenet") for clue in _PARSENET),
        (kind("Interp", "InterpAdvance", "SpatialProduct", "ConvLSTM"), STOCK),
    ],
    doubts=[clues.bare],
    choices=[
        "A trained caffemodel that holds this layer usually settles it. Or pass:",
        "--dialect pspnet: PSPNet, ICNet, AFNet and SSAV (stored statistics)",
        "--dialect segnet: SegNet, ENet, DeconvNet and Amulet (batch statistics)",
    ],
    origin="pspnet",
)
topic(
    "BatchNorm",
    proofs=[
        (nvcaffe.in_order("0.15"), "nvcaffe-0.15"),
        (nvcaffe.in_order("0.14"), "nvcaffe-0.14"),
        (sets("scale_bias", within="batch_norm_param"), "nvcaffe"),
        (nvcaffe.in_order("0.14 or 0.15"), "nvcaffe-0.15", "nvcaffe-0.14"),
        (nvcaffe.in_order("0.15 or later"), "nvcaffe", "intel", "nvcaffe-0.15"),
        (_NVCAFFE_SCALE, "nvcaffe", "nvcaffe-0.15"),
        (_INTEL_NORM, "intel"),
        (clues.net_sets("bn_stats_batch_size"), "intel"),
        (intel.four_blobs, "intel"),
        (blobs(5), "nvcaffe", "intel"),
        (sets("bias_filler", within="batch_norm_param"), "nvcaffe", "intel"),
    ],
    signs=[(nvcaffe.own_files, "nvcaffe"), (intel.counts_batches, "intel")],
    hints=[(intel.own_engine, "intel"), (intel.folded_scale, "intel")],
    doubts=[nvcaffe.unknown_order, nvcaffe.uncounted],
    choices=[
        "--dialect bvlc: stock Caffe (sums and their count; a count of 0 voids them)",
        "--dialect nvcaffe: NVCaffe 0.16 and later (averages, then a scale and bias)",
        "--dialect nvcaffe-0.15: that version, and Xilinx's (a scale and bias first)",
        "--dialect nvcaffe-0.14: that version with cuDNN (likewise)",
        "--dialect intel: Intel's (sums and their count, then a scale and bias)",
    ],
)
topic(
    "Normalize",
    proofs=[
        (sets("norm_param"), STOCK),
        (sets("normalize_param"), "normface"),
        (blobs(1), STOCK),
    ],
    hints=[(kind("PriorBox", "DetectionOutput", "UnPooling"), STOCK)],
    doubts=[clues.bare_without_caffemodel],
    choices=[
        "Give the caffemodel, or add one of these to the layer:",
        "norm_param {}: SSD, ParseNet and DGRL (with a learned scale)",
        "normalize_param {}: NormFace (each pixel, with no scale)",
    ],
    default="normface",  # the only kind that saves no blob
    origin="ssd",
)
# For some months of 2016, Caffe dropped a BatchNorm's three `param` blocks.
topic(
    SHARED_NORMS,
    hints=[(kind("Interp", "ImageSegData", "SegAccuracy"), "pspnet")],
    doubts=[clues.saved_apart],
    choices=[
        "--dialect pspnet: DeepLab v2, and Caffe of late 2016 (each its own)",
        "--dialect bvlc: Caffe 1.0 (the last copy serves all)",
    ],
)
topic(
    "norm_param",
    hints=[
        (kind("AttPooling", "ReNetLSTM"), "picanet"),
        (kind("UnPooling", "BN"), "parsenet"),
    ],
    origin="ssd",
)
topic("SoftmaxWithLoss", proofs=[(_SEGNET_LOSS, "segnet")], hints=_SEGNET)
topic("Pooling", hints=_CPFP, shaping=True)
topic("Accuracy", hints=[*_SEGNET, *_PSPNET])
topic("Exp", hints=_PSPNET)
topic(
    "InfogainLoss",
    proofs=[(sets("axis", within="infogain_loss_param"), STOCK)],
    hints=_PSPNET,
)
topic("bilinear filler", hints=_PSPNET)
topic("Interp", origin="pspnet", shaping=True)
topic("PriorBox", origin="ssd", shaping=True)
