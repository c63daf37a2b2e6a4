"""CF-Caffe, DSCLRCN, SALICON, CEDN, CED, DOOBNet and MNC, beyond their cases."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import caffe2torch
from support import FIXTURES
from support.cases import Case
from support.exporting import run_onnx, sharing_registry
from support.nets import conv, declare, layer
from support.parity import (
    assert_agree,
    assert_follows_reference,
    assert_parity_at,
    single,
)

MAP = (2, 4, 3, 5)
PRODUCT = "eltwise_param { operation: PROD }"
TURN = "spatialtransformer_param { rotate: ROTATE90 operation: UNTRANSFORM }"
ROWS = layer("SRNNFormat", "rows", "x", top=["sequences", "cont", "height"])
BACK = "srnnformat_param { operation: UNFORMAT }"
PREFIXES = [
    "caffe3d",
    "ced",
    "cfcaffe",
    "doobnet",
    "dsclrcn",
    "idn",
    "mnc",
    "osvos",
    "salicon",
    "vnet",
]
CASES = [
    path
    for path in sorted((FIXTURES / "cases").iterdir())
    if path.name.split("_")[0] in PREFIXES and "proposal" not in path.name
]


def python(name, text=""):
    module, _, kind = name.rpartition(".")
    return f'python_param {{ module: "{module}" layer: "{kind}" param_str: "{text}" }}'


def zoom(text):
    return python("custom_interpolation_layer.custom_interpolation_layer", text)


@pytest.mark.parametrize(
    ("type", "fields", "bottoms", "tops"),
    [
        ("RAT", "", [MAP], 4),
        ("IRNN", "", [MAP], 4),
        ("SRNNFormat", "", [MAP], 3),
        ("SpatialTransformer", TURN, [MAP], 1),
        ("EltwiseAdv", PRODUCT, [MAP, (2, 2, 3, 5)], 1),
        (
            "MaskResize",
            "mask_resize_param { output_height: 7 output_width: 4 }",
            [MAP],
            1,
        ),
        ("SigmoidCrossEntropyLossBERweight", "", [MAP, MAP], 1),
        ("ClassBalancedSigmoidCrossEntropyAttentionLoss", "", [MAP, MAP], 1),
        ("OrientationSmoothL1Loss", "", [MAP, MAP, MAP], 1),
        ("L1Loss", "", [MAP, MAP], 1),
        ("Quantize", "", [MAP], 1),
        ("Rescale", "rescale_param { rf: 2 }", [MAP], 2),
    ],
)
def test_a_layer_follows_the_reference_at_any_size(nets, type, fields, bottoms, tops):
    assert_follows_reference(
        nets, type, fields, *bottoms, tops=tops, refusals="needs blob"
    )


def test_sequences_become_a_map_again_at_any_size(nets):
    text = ROWS + layer("SRNNFormat", "y", "sequences", "height", fields=BACK)
    model = assert_parity_at(nets, text, {"x": MAP}, {"x": (3, 4, 7, 2)}, outputs=["y"])
    x = torch.rand(3, 4, 7, 2)
    assert torch.equal(torch.export.export(model, (x,)).module()(x), x)


@given(st.integers(0, 99), st.integers(1, 7), st.sampled_from([1, 0.25, 0.3]))
def test_roi_warping_follows_the_reference(nets, seed, side, scale):
    random = np.random.RandomState(seed)
    first = random.randint(-8, 30, (12, 2))
    corners = np.hstack([first, first + random.randint(-3, 30, (12, 2))]) / 2 / scale
    rois = np.column_stack([random.randint(3, size=12), corners])
    fields = f"pooled_h: {side} pooled_w: 4 spatial_scale: {scale}"
    inputs = {"x": random.randn(3, 2, 9, 13), "rois": rois}
    assert_agree(nets, "ROIWarping", inputs, f"roi_warping_param {{ {fields} }}")


@pytest.mark.parametrize("folder", CASES, ids=lambda path: path.name)
def test_a_case_runs_in_half_precision(folder, tmp_path):
    case = Case(folder)
    model = caffe2torch.load(*case.files(tmp_path), **case.options())
    inputs = [torch.tensor(case.inputs()[name]).half() for name in model.input_names]
    full = model(*(x.float() for x in inputs))
    half = model.half()(*inputs)
    torch.testing.assert_close(half, full, atol=0.02, rtol=0.01, check_dtype=False)


@pytest.mark.parametrize(
    ("type", "fields", "paces"),
    [
        ("IRNN", "", {"weight": 0}),
        ("IRNN", "weight_fixed: false lr_multi: 3", {"weight": 3}),
        ("RAT", "lr_multi: 2", {"weight": 0, "slope": 2}),
        ("RAT", "learnable_slope: false", {"slope": 0}),
    ],
)
def test_sweeps_learn_what_their_fields_say(nets, type, fields, paces):
    text = single(type, f"{type.lower()}_param {{ {fields} }}", MAP, tops=4)
    sweeps = nets.load(text, phase="train").it.double()
    x = torch.randn(MAP, dtype=torch.double, generator=torch.manual_seed(0))
    sum(sweeps(x)).sum().backward()
    for name, pace in paces.items():
        learned, before = getattr(sweeps, name), sum(sweeps(x)).sum()
        learned.data += 1e-7
        slope = (sum(sweeps(x)).sum() - before) / 1e-7
        assert learned.grad.sum().item() == pytest.approx(pace * slope.item(), 1e-4)


def uneven_sweeps(nets, type):
    sweeps = nets.load(single(type, "", MAP, tops=4), init_missing=True).it
    for learned in sweeps.parameters():
        learned.data.uniform_(generator=torch.manual_seed(0))
    return sweeps


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("type", ["RAT", "IRNN"])
def test_sweeps_export_to_onnx_at_any_size(nets, type):
    sweeps = uneven_sweeps(nets, type).eval()
    free = [dict.fromkeys([0, 2, 3], torch.export.Dim.AUTO)]
    with sharing_registry():
        program = torch.onnx.export(sweeps, (torch.ones(MAP),), dynamic_shapes=free)
    for shape in (1, 4, 9, 2), (3, 4, 1, 1):
        x = torch.randn(shape)
        found = run_onnx(program.model_proto.SerializeToString(), {"x": x.numpy()})
        torch.testing.assert_close(tuple(map(torch.tensor, found)), sweeps(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("strict", [False, True])
def test_exported_sweeps_keep_their_gradients(nets, strict):
    sweeps, x = uneven_sweeps(nets, "RAT"), torch.randn(MAP, requires_grad=True)
    exported = torch.export.export(sweeps, (x,), strict=strict).module()
    found, expected = (
        torch.autograd.grad(sum(model(x)).square().sum(), [x, model.slope])
        for model in (exported, sweeps)
    )
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-4)


def upsampling(size, *shape):
    fields = (
        f'num_output: 2 kernel_size: {size} weight_filler {{ type: "bilinear_3D" }}'
    )
    return single("Deconvolution", f"convolution_param {{ {fields} }}", shape)


@pytest.mark.parametrize(
    ("size", "taps"), [(4, [0.25, 0.75, 0.75, 0.25]), (3, [0.25, 0.75, 0.75])]
)
def test_the_filler_of_volumes_has_its_forks_centre(nets, size, taps):
    model = caffe2torch.load(nets.prototxt(upsampling(size, 1, 3, 2, 2, 2)))
    cube = torch.einsum("i,j,k->ijk", *[torch.tensor(taps)] * 3)
    assert torch.equal(model.it.weight, cube.expand(3, 2, -1, -1, -1))


def test_the_filler_of_volumes_refuses_a_flat_kernel(nets):
    with pytest.raises(caffe2torch.ConversionError, match="needs a cubic kernel"):
        caffe2torch.load(nets.prototxt(upsampling(4, *MAP)))


def test_salicons_inputs_state_their_shapes(nets):
    source = layer("Python", "x", fields=python("CustomData.CustomData", "1, 2,5,7"))
    model = caffe2torch.load(
        nets.prototxt(source + conv("y", "x", 1)), init_missing=True
    )
    assert model.y.in_channels == 2


def test_unpooling_asks_only_where_the_forks_differ(nets):
    def text(fields):
        return declare("x", *MAP) + (
            'layers { name: "y" type: UNPOOLING bottom: "x" top: "y" '
            f"unpooling_param {{ unpool: AVE stride: 2 {fields} }} }}"
        )

    def height(fields, **options):
        return nets.load(text(fields), **options)(torch.ones(MAP)).shape[2]

    assert "--dialect cedn" in nets.refusal(text("kernel_size: 2"))
    assert height("kernel_size: 2", dialect="cedn") == 6
    assert height("kernel_size: 2", dialect="segnet") == 7
    assert height("kernel_size: 3") == 7
    assert height("kernel_size: 2 pad: 1") == 4
    assert height("kernel_size: 2 unpool_size: 5") == 5


@pytest.mark.parametrize(("weight", "is_loss"), [("", False), ("loss_weight: 2", True)])
def test_the_orientation_loss_trains_only_with_a_weight(nets, weight, is_loss):
    text = declare("x", *MAP) + declare("t", *MAP) + conv("c", "x", 4)
    text += layer("EuclideanLoss", "main", "c", "t")
    text += layer("OrientationSmoothL1Loss", "it", "c", "t", "t", fields=weight)
    net, weights = nets.files(text, phase="train")
    solver = nets.prototxt(f'net: "{net.name}" base_lr: 0 lr_policy: "fixed"')
    batch = {"x": torch.ones(MAP), "t": torch.full(MAP, 2.0)}
    total = caffe2torch.load_solver(solver, weights).step(iter([batch]))
    model = caffe2torch.load(net, weights, outputs=["main", "it"])
    losses = model(batch["x"], batch["t"])
    expected = losses["main"] + 2 * is_loss * losses["it"]
    assert losses["it"] > 0 and float(total) == pytest.approx(expected.item())


@pytest.mark.parametrize(
    ("type", "fields", "bottoms", "cause"),
    [
        ("GroupNorm", "", [MAP], "4 channels in 32 groups"),
        ("EltwiseAdv", "", [MAP, MAP], "operation: PROD"),
        ("EltwiseAdv", PRODUCT, [MAP, (2, 3, 3, 5)], "cannot join"),
        ("PeriodicShuffle", "", [MAP], "both num_output and group_size"),
        ("SpatialTransformer", "", [MAP, (2, 6)], "learned warp"),
        ("SRNNFormat", BACK, [(5, 6, 4), (1,)], "third top"),
        ("NSSLoss", "", [MAP, MAP], "one channel"),
        ("Rescale", "", [MAP], "rf"),
        ("MaskResize", "", [MAP], "output_height"),
        ("Python", zoom("2,5,3,5"), [MAP], "Start its param_str with 2,4"),
        ("Python", zoom("38x50"), [MAP], "shape as param_str"),
        ("Python", python("pylayer.mask_layer.MaskLayer"), [MAP], "1x21x21"),
        ("Python", python("pyLayer.DiceLoss"), [(2, 3, 5), (2, 1, 5)], "two channels"),
    ],
)
def test_what_cannot_be_exact_is_refused(nets, type, fields, bottoms, cause):
    assert cause in nets.refusal(single(type, fields, *bottoms))
