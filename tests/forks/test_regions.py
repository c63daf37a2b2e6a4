import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe2torch.runtime.forks.cascade_rcnn import ROIAlign
from caffe2torch.runtime.forks.faster_rcnn import ROIPooling
from caffe2torch.runtime.forks.rfcn import PSROIPooling
from support.detectors import agreed, block, lone_layer

scales = st.sampled_from([1, 0.25, 0.3])
bins = st.integers(1, 7)
pools = pytest.mark.parametrize(
    "pool",
    [ROIPooling((2, 3), 0.5), PSROIPooling(2, 0.5), ROIAlign((2, 3), 0.5)],
    ids=lambda pool: type(pool).__name__,
)


def regions(seed, channels, scale):
    """A map, with regions that end on halves, overhang, lie outside or are reversed."""
    random = np.random.RandomState(seed)
    first = random.randint(-8, 30, (12, 2))
    corners = np.hstack([first, first + random.randint(-3, 30, (12, 2))]) / 2 / scale
    rois = np.column_stack([random.randint(2, size=12), corners])
    return {"x": random.randn(2, channels, 9, 13), "rois": rois}


@pytest.mark.parametrize("type", ["ROIPooling", "ROIAlign"])
@given(st.integers(0, 99), bins, bins, scales, st.sampled_from([None, 0.25]))
def test_pools_match_the_reference(nets, type, seed, height, width, scale, pad):
    fields = {"pooled_h": height, "pooled_w": width, "spatial_scale": scale}
    text = block("roi_pooling_param", pad_ratio=pad, **fields)
    agreed(nets, type, text, regions(seed, 3, scale))


@given(st.integers(0, 99), bins, st.integers(1, 3), scales)
def test_psroi_pooling_matches_the_reference(nets, seed, size, channels, scale):
    fields = {"group_size": size, "output_dim": channels, "spatial_scale": scale}
    inputs = regions(seed, channels * size**2, scale)
    agreed(nets, "PSROIPooling", block("psroi_pooling_param", **fields), inputs)


@pools
def test_gradients_reach_the_map_alone(pool):
    x, rois = (torch.tensor(v, requires_grad=True) for v in regions(0, 4, 0.5).values())
    assert torch.autograd.gradcheck(lambda x: pool(x, rois), x, fast_mode=True)
    pool(x, rois).sum().backward()
    assert x.grad.any() and rois.grad is None


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = torch.ones(1, 1, 2, 2, requires_grad=True)
    ROIPooling((1, 1))(x, torch.tensor([[0.0, 0, 0, 1, 1]])).sum().backward()
    assert x.grad.flatten().tolist() == [1, 0, 0, 0]


@pools
def test_no_regions_give_no_rows(pool):
    x = torch.ones(1, 4, 3, 3, dtype=torch.bfloat16)
    assert pool(x, torch.ones(0, 5)).shape == (0, *pool(x, torch.zeros(1, 5)).shape[1:])


@pools
@pytest.mark.parametrize("image", [-1, 2])
def test_a_region_must_name_an_image_of_the_batch(pool, image):
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        pool(torch.ones(2, 4, 3, 3), torch.tensor([[image, 0.0, 0, 1, 1]]))


@pytest.mark.parametrize(
    ("type", "fields", "rois", "cause"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 2 }", 5, "1 or more"),
        ("ROIPooling", "roi_pooling_param { pooled_size: 2 }", 4, "needs 5 numbers"),
        ("ROIAlign", "roi_align_param { pooled_h: 2 }", 5, "not Cascade R-CNN's"),
        ("PSROIPooling", "", 5, "output_dim to be a number above 0"),
        (
            "PSROIPooling",
            "psroi_pooling_param { output_dim: 2 group_size: 3 }",
            5,
            "needs 18 channels",
        ),
    ],
)
def test_refusals(nets, type, fields, rois, cause):
    text = lone_layer(type, fields, {"x": (1, 8, 5, 7), "rois": (3, rois)})
    assert cause in nets.refusal(text)
