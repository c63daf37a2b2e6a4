"""Resizing, padding and unpooling."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support.nets import declare, layer
from support.parity import assert_parity_at, assert_portable
from support.strategies import h_w, sides

MAPS = st.lists(sides(1, 9).map(lambda s: {"x": (2, 3, *s)}), min_size=3, max_size=3)
POOL = layer(
    "Pooling",
    "pool",
    "x",
    top=["pool", "mask"],
    fields="pooling_param { kernel_size: 2 stride: 2 }",
)


def interp(fields, *bottoms):
    return layer("Interp", "y", "x", *bottoms, fields=f"interp_param {{ {fields} }}")


def unpool(type, fields, *bottoms):
    block = "upsample_param" if type == "Upsample" else "unpooling_param"
    return layer(type, "y", *(bottoms or "x"), fields=f"{block} {{ {fields} }}")


@pytest.mark.parametrize(
    ("dialect", "extra"),
    [("pspnet", ""), ("msrnet", ""), ("bvlc", "is_seglabel: true")],
)
@given(
    fields=st.sampled_from(
        [
            "zoom_factor: {}",
            "shrink_factor: {}",
            "zoom_factor: {} shrink_factor: {}",
            "height: {} width: {}",
            "zoom_factor: {} pad_beg: -1",
        ]
    ),
    numbers=sides(1, 5),
    maps=MAPS,
)
def test_interp(nets, dialect, extra, fields, numbers, maps):
    text = interp(f"{fields.format(*numbers)} {extra}")
    assert_parity_at(
        nets, text, *maps, dialect=dialect, refusals="single row|would make"
    )


@pytest.mark.parametrize(
    ("fields", "dialect", "expected"),
    [
        ("zoom_factor: 2", "msrnet", [0, 1, 2, 4, 6, 6]),
        ("zoom_factor: 2 is_seglabel: true", "pspnet", [0, 2, 2, 6, 6]),
    ],
)
def test_interp_values_by_hand(nets, fields, dialect, expected):
    model = nets.load(declare("x", 1, 1, 2, 3) + interp(fields), dialect=dialect)
    assert (
        model(torch.tensor([0.0, 2, 6]).expand(1, 1, 2, 3))[0, 0, 0].tolist()
        == expected
    )


@pytest.mark.parametrize("fields", ["", "pad_end: -1", "use_blob_size: true height: 2"])
def test_interp_to_a_second_bottom(nets, fields):
    shapes = [{"x": (1, 2, n, 4), "like": (1, 1, 7, n + 2)} for n in (3, 8)]
    assert_parity_at(nets, interp(fields, "like"), *shapes)


@pytest.mark.parametrize("scale", [1, 2, 3, 41])
def test_upsample_repeats_pixels(nets, scale):
    text = unpool("Upsample", f"scale: {scale}")
    assert_parity_at(nets, text, {"x": (1, 2, 3, 4)}, {"x": (1, 2, 9, 5)})


@pytest.mark.parametrize(("start", "end"), [(1, 2), (0, 0), (-1, -2), (0, -1)])
def test_padding(nets, start, end):
    text = (
        'layers { name: "y" type: PADDING bottom: "x" top: "y" '
        f"padding_param {{ pad_beg: {start} pad_end: {end} }} }}"
    )
    assert_parity_at(nets, text, {"x": (1, 2, 5, 4)}, {"x": (1, 2, 9, 5)})


@pytest.mark.parametrize(
    ("type", "fields"),
    [
        ("Upsample", ""),
        ("Upsample", "scale_h: 3 scale_w: 2"),
        ("Upsample", "upsample_h: 9 upsample_w: 10"),
        ("Unpooling", "kernel_size: 3 stride: 2"),
        ("Unpooling", "kernel_size: 2 stride: 2 unpool_size: 9"),
    ],
)
def test_unpooling_by_a_mask(nets, type, fields):
    text = POOL + unpool(type, fields, "pool", "mask")
    assert_parity_at(nets, text, {"x": (2, 3, 6, 8)}, {"x": (1, 3, 9, 5)})


@given(
    how=st.sampled_from(["MAX", "AVE", "TILE"]),
    kernel=sides(1, 4),
    stride=sides(1, 3),
    size=st.none() | sides(1, 15),
    maps=MAPS,
)
def test_deconvnet_unpooling_without_a_mask(nets, how, kernel, stride, size, maps):
    fields = f"unpool: {how} {h_w(kernel=kernel, stride=stride)} "
    fields += h_w(unpool=size) if size else ""
    text = (
        'layers { name: "y" type: UNPOOLING bottom: "x" top: "y" '
        f"unpooling_param {{ {fields} }} }}"
    )
    assert_parity_at(nets, text, *maps, dialect="segnet")


@given(
    how=st.sampled_from(["AVE", "FIXED", "DIV", "REP"]),
    kernel=sides(2, 5),
    stride=sides(1, 4),
    pad=sides(0, 2),
    maps=MAPS,
)
def test_unpooling_over_windows(nets, how, kernel, stride, pad, maps):
    type, out = ("Unpooling", "") if how == "AVE" else ("UnPooling", "out_")
    window = {f"{out}kernel": kernel, f"{out}stride": stride, f"{out}pad": pad}
    assert_parity_at(
        nets,
        unpool(type, f"unpool: {how} {h_w(**window)}"),
        *maps,
        refusals="would have a pad|would make",
    )


@given(how=st.sampled_from(["FIXED", "DIV", "REP"]), bins=sides(1, 4), maps=MAPS)
def test_unpooling_to_a_second_bottom(nets, how, bins, maps):
    text = unpool("UnPooling", f"unpool: {how} out_kernel_size: 0", "bins", "x")
    assert_parity_at(
        nets,
        text,
        *({"bins": (2, 1, *bins), **one} for one in maps),
        refusals="would have a pad",
    )


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        (POOL + unpool("Upsample", "", "pool", "mask"), "bvlc"),
        (unpool("UnPooling", "out_kernel_size: 3 out_pad: 2"), "bvlc"),
        (unpool("UnPooling", "unpool: DIV out_kernel_size: 3 out_stride: 2"), "bvlc"),
        (interp("zoom_factor: 2 is_seglabel: true"), "bvlc"),
        (interp("zoom_factor: 2"), "msrnet"),
    ],
)
def test_runtime_modules_are_portable(nets, text, dialect):
    model = nets.load(declare("x", 1, 2, 5, 6) + text, dialect=dialect)
    assert_portable(model, (1, 2, 5, 6))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (interp(""), "needs a zoom_factor"),
        (interp("height: 0 width: 3"), "needs a zoom_factor"),
        (interp("zoom_factor: 2", "x"), "forks differ"),
        (interp("use_blob_size: true"), "second bottom"),
        (unpool("Upsample", "scale: 0"), "would make"),
        (POOL + unpool("Upsample", "", "x", "mask"), "cannot join"),
        (POOL + unpool("Upsample", "scale: 3 pad_out_h: true", "pool", "mask"), "of 2"),
        (unpool("Unpooling", "kernel_size: 2"), "mask"),
        (unpool("Unpooling", "kernel_size: 2 unpool: REP"), "MAX, AVE"),
        (unpool("UnPooling", "out_kernel_size: 2 out_pad: 2"), "smaller than"),
    ],
)
def test_refusals(nets, text, message):
    assert message in nets.refusal(declare("x", 1, 4, 5, 6) + text)
