from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe2torch.reference.layers.boxes import suppress
from caffe2torch.runtime.layers.suppression import non_max_suppression
from support.detectors import agreed, block, lone_layer, random_boxes

ssd = partial(block, "detection_output_param")
yolo = partial(block, "yolov3_detection_output_param")
seeds = st.integers(0, 999).map(np.random.RandomState)
SSD_SHAPES = {"loc": (2, 24), "conf": (2, 18), "priors": (1, 2, 24)}
YOLO = {
    "num_classes": 2,
    "num_box": 2,
    "biases": [10, 14, 23, 17, 37, 48, 61, 42],
    "mask": [2, 3, 0, 1],
    "anchors_scale": [32, 16],
}


@given(
    random=seeds,
    count=st.sampled_from([0, 1, 50, 300]),
    threshold=st.sampled_from([0, 0.25, 0.5, 1]),
    limit=st.sampled_from([None, 0, 20, 150]),
    margin=st.integers(0, 1),
    inclusive=st.booleans(),
)
def test_suppression_is_greedy(random, count, threshold, limit, margin, inclusive):
    # Whole numbers give many equal overlaps, and empty and reversed boxes.
    starts = random.randint(12, size=(count, 2))
    boxes = np.float32(np.hstack([starts, starts + random.randint(-1, 6, (count, 2))]))
    with np.errstate(invalid="ignore", divide="ignore"):
        kept = suppress(
            boxes, threshold, extra=margin, drops_equal=inclusive, most=limit
        )
    found = non_max_suppression(
        torch.tensor(boxes), threshold, limit, margin=margin, inclusive=inclusive
    )
    assert found.tolist() == kept


def test_a_dropped_box_drops_no_other_along_a_chain():
    boxes = torch.arange(301.0)[:, None] * torch.tensor([1, 0, 1, 0])
    boxes += torch.tensor([0, 0, 2, 1])
    assert non_max_suppression(boxes, 0.3).tolist() == list(range(0, 301, 2))


@given(
    random=seeds,
    images=st.integers(1, 2),
    count=st.sampled_from([1, 9, 90]),
    bottoms=st.integers(3, 5),
    share=st.booleans(),
    nms=st.fixed_dictionaries(
        {"nms_threshold": st.sampled_from([0.1, 0.45, 0.9])},
        optional={"top_k": st.sampled_from([-1, 0, 5, 60]), "eta": st.just(0.95)},
    ),
    fields=st.fixed_dictionaries(
        {"code_type": st.sampled_from(["CORNER", "CENTER_SIZE", "CORNER_SIZE"])},
        optional={
            "background_label_id": st.integers(-1, 3),
            "confidence_threshold": st.sampled_from([0, 0.3, 2]),
            "keep_top_k": st.sampled_from([0, 7, 140]),
            "objectness_score": st.just(0.3),
            "variance_encoded_in_target": st.booleans(),
        },
    ),
)
def test_ssd_matches_the_reference(
    nets, random, images, count, bottoms, share, nms, fields
):
    priors = [random_boxes(random, count, 0.7), random.uniform(0.1, 0.3, (count, 4))]
    inputs = {
        "loc": random.normal(0, 0.3, (images, count * (4 if share else 12))),
        "conf": random.rand(images, count * 3).round(1),  # with ties
        "priors": np.reshape(priors, (1, 2, -1)),
        "objectness": random.rand(images, count * 2).round(1),
        "refinement": random.normal(0, 0.3, (images, count * 4)),
    }
    text = ssd(
        num_classes=3, share_location=share, nms_param=block("", **nms), **fields
    )
    agreed(nets, "DetectionOutput", text, dict(list(inputs.items())[:bottoms]))


@given(random=seeds, images=st.integers(1, 2), least=st.sampled_from([0.01, 0.4, 1]))
def test_yolo_matches_the_reference(nets, random, images, least):
    height, width = random.randint(1, 4, 2)
    maps = {
        "coarse": random.randn(images, 14, height, width),
        "fine": random.randn(images, 14, 2 * height, 2 * width),
    }
    fields = yolo(confidence_threshold=least, **YOLO)
    rows = agreed(nets, "Yolov3DetectionOutput", fields, maps)[0, 0]
    assert (rows[:, 2] > least).all() or rows[:, 1].tolist() == [-1] * images


def test_yolo_sizes_overflow_in_float32_as_in_caffe(nets):
    maps = {"coarse": np.full((1, 14, 1, 1), 87), "fine": np.full((1, 14, 2, 2), -87)}
    rows = agreed(nets, "Yolov3DetectionOutput", yolo(**YOLO), maps)[0, 0]
    assert len(rows) == 4 and np.isinf(rows[:, 3:]).all()


def test_fields_that_only_save_or_show_are_ignored(nets):
    saving = block("", output_directory="'/x'", resize_param=block("", height=3))
    fields = ssd(
        num_classes=3, save_output_param=saving, visualize=True, save_file="'a'"
    )
    folder = nets.convert(lone_layer("DetectionOutput", fields, SSD_SHAPES))
    assert "/x" not in (folder / "model.py").read_text()


@pytest.mark.parametrize(
    ("fields", "shapes", "cause"),
    [
        ({}, {"loc": (2, 168)}, "6 priors in 'priors', but 'loc' has values for 42"),
        ({"num_classes": 2}, {}, "6 priors in 'priors', but 'conf' has values for 9"),
        ({"share_location": False}, {}, "'loc' has values for 2, at 12 each"),
        ({}, {"objectness": (2, 6)}, "'objectness' has values for 3"),
        ({}, {"conf": (1, 18)}, "cannot join"),
        ({}, {"conf": (2, 6, 3)}, "Flatten it first"),
        ({}, {"priors": (1, 4, 12)}, "needs priors of 1x2x4P"),
        ({"num_classes": None}, {}, "num_classes to be a number above 0"),
        ({"nms_param": "{ eta: 1.5 }"}, {}, "an eta in (0, 1]"),
        ({"side": 13}, {}, "sets 'side'"),
    ],
)
def test_ssd_refusals(nets, fields, shapes, cause):
    fields = ssd(**{"num_classes": 3, **fields})
    text = lone_layer("DetectionOutput", fields, SSD_SHAPES | shapes)
    assert cause in nets.refusal(text)


def test_the_yolov2_layer_of_the_same_name_is_refused(nets):
    text = lone_layer("DetectionOutput", ssd(side=13), {"x": (1, 125, 13, 13)})
    assert "YOLOv2's layer of this name" in nets.refusal(text)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gaussian_box": True}, "gaussian_box"),
        ({"num_classes": None}, "needs num_classes"),
        ({"num_classes": 3}, "needs 16 channels"),
        ({"mask_group_num": 0}, "has 2 bottoms"),
        ({"anchors_scale": 32}, "has 2 bottoms"),
        ({"mask": [0, 1, 2, 4]}, "4 pairs of biases"),
        ({"mask": None}, "needs 2 mask entries"),
    ],
)
def test_yolo_refusals(nets, fields, cause):
    shapes = {"coarse": (1, 14, 2, 3), "fine": (1, 14, 4, 6)}
    text = lone_layer("Yolov3DetectionOutput", yolo(**YOLO | fields), shapes)
    assert cause in nets.refusal(text)
