"""Our cv2.dnn against OpenCV 4's."""

import numpy as np
import pytest
import torch

from caffe2torch import ConversionError
from caffe2torch.compat import dnn
from support.detectors import block
from support.nets import conv, declare, layer, write_caffemodel

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(
    not hasattr(cv2.dnn, "readNetFromCaffe"), reason="this OpenCV reads no Caffe files"
)

IMAGE = declare("data", 1, 3, 32, 48)
POOL = block("pooling_param", pool="AVE", global_pooling=True)


def reshape(name, bottom, *dims):
    fields = f"reshape_param {{ shape {{ dim: {list(dims)} }} }}"
    return layer("Reshape", name, bottom, fields=fields)


def ssd(priors="min_size: 10.5 max_size: 20.5", tops=None, **detect):
    """Heads on a 4 x 6 map, with two priors in each cell."""
    nms = "nms_param { nms_threshold: 0.45 top_k: 30 }"
    fixed = {"num_classes": 3, "share_location": True, "background_label_id": 0}
    fields = {**fixed, "keep_top_k": 40, "code_type": "CENTER_SIZE", **detect}
    variances = "variance: [0.1, 0.1, 0.2, 0.2]"
    return (
        IMAGE
        + conv("map", "data", 4, 3, "stride: 8")
        + conv("offsets", "map", 8)
        + conv("scores", "map", 6)
        + layer("Flatten", "loc", "offsets")
        + reshape("rows", "scores", 0, -1, 3)
        + layer("Softmax", "shares", "rows", fields="softmax_param { axis: 2 }")
        + layer("Flatten", "conf", "shares")
        + layer(
            "PriorBox",
            "priors",
            *("map", "data"),
            fields=f"prior_box_param {{ {priors} {variances} }}",
        )
        + layer(
            "DetectionOutput",
            *("out", "loc", "conf", "priors"),
            top=tops,
            fields=block("detection_output_param", **fields)[:-1] + nms + "}",
        )
    )


FASTER_RCNN = (
    IMAGE
    + declare("im_info", 1, 3)
    + conv("map", "data", 4, 3, "stride: 8")
    + conv("logits", "map", 4)
    + layer("Sigmoid", "scores", "logits")
    + conv("deltas", "map", 8)
    + layer(
        "Proposal",
        *("rois", "scores", "deltas", "im_info"),
        fields=block(
            "proposal_param", ratio=[0.5, 2], scale=1, feat_stride=8, post_nms_topn=60
        ),
    )
    + layer(
        "ROIPooling",
        *("pooled", "map", "rois"),
        fields=block("roi_pooling_param", pooled_h=2, pooled_w=2, spatial_scale=0.125),
    )
    + layer("InnerProduct", "fc", "pooled", fields="inner_product_param {num_output:2}")
    + layer(
        "InnerProduct", "box", "pooled", fields="inner_product_param {num_output:8}"
    )
    + layer("Softmax", "shares", "fc")
    + reshape("conf", "shares", 1, -1)
    + reshape("loc", "box", 1, -1)
    + layer(
        "Slice",
        "cut",
        "rois",
        top=["ids", "boxes"],
        fields="slice_param {slice_point:1}",
    )
    + reshape("priors", "boxes", 1, 1, -1)
    + layer(
        "DetectionOutput",
        *("out", "loc", "conf", "priors"),
        fields="""detection_output_param { num_classes: 2 share_location: false
        background_label_id: 0 nms_param { nms_threshold: 0.3 } code_type: CENTER_SIZE
        keep_top_k: 70 variance_encoded_in_target: true normalized_bbox: false }""",
    )
)
NETS = {
    "in place": IMAGE
    + layer(
        "Convolution",
        "conv",
        "data",
        top="map",
        fields=block("convolution_param", num_output=2, kernel_size=1),
    )
    + layer("ReLU", "relu", "map", top="map")
    + layer("Pooling", "pool", "map", fields=POOL)
    + layer("InnerProduct", "fc", "pool", fields="inner_product_param {num_output:2}")
    + layer("Silence", "hush", "fc", top=[]),
    "broadcast": IMAGE
    + layer("Pooling", "pool", "data", fields=POOL)
    + layer(
        "Eltwise", "product", "pool", "data", fields="eltwise_param {operation:PROD}"
    )
    + layer("Eltwise", "sum", "product", "pool"),
    "norms": IMAGE
    + layer("LRN", "across", "data", fields="lrn_param { k: 2 }")
    + layer("MVN", "mvn", "data", fields="mvn_param { eps: 0.5 }"),
    "ssd": ssd(),
    "ssd with nothing found": ssd(confidence_threshold=1),
    "ssd that clips": ssd("width: [9, 30] height: [20, 8] clip: false", clip=True),
    "ssd by corners": ssd(code_type="CORNER"),
    "ssd for TensorRT": ssd(tops=["out", "keep_count"]),
    "faster r-cnn": FASTER_RCNN,
}


def noise(*shape):
    return np.random.RandomState(0).uniform(-1, 1, shape).astype(np.float32)


def assert_close(ours, theirs):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours, theirs, 0, 1e-5 * np.abs(theirs).max())


def assert_same_net(ours, theirs, inputs):
    names = theirs.getLayerNames()
    assert ours.getLayerNames() == names
    assert ours.getUnconnectedOutLayersNames() == theirs.getUnconnectedOutLayersNames()
    assert (ours.getUnconnectedOutLayers() == theirs.getUnconnectedOutLayers()).all()
    for net in (ours, theirs):
        for name, x in inputs.items():
            net.setInput(x, name)
    assert_close(ours.forward(), theirs.forward())
    for pair in zip(ours.forward(names), theirs.forward(names), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("name", NETS)
def test_every_layer_gives_opencvs_values(name, nets):
    files = list(map(str, nets.files(NETS[name], dialect="opencv")))
    ours, theirs = dnn.readNetFromCaffe(*files), cv2.dnn.readNetFromCaffe(*files)
    if "im_info" in NETS[name]:
        inputs = {"data": noise(1, 3, 32, 48), "im_info": np.float32([[32, 47.5, 1]])}
        assert_same_net(ours, theirs, inputs)
    else:
        for shape in [(1, 3, 32, 48), (2, 3, 40, 24)]:
            assert_same_net(ours, theirs, {"data": noise(*shape)})


@pytest.mark.parametrize("name", [name for name in NETS if "nothing" not in name])
def test_the_reference_has_opencvs_meanings_too(name, nets):
    outputs = ["out"] if "Proposal" in NETS[name] else None  # not `ids`, all zeros
    nets.assert_parity(NETS[name], dialect="opencv", outputs=outputs)


def test_a_repeated_name_takes_the_next_copy_and_one_slope_serves_all(nets):
    text = IMAGE + conv("c", "data", 3) + layer("PReLU", "p", "c")
    text += conv("c", "p", 3).replace('top: "c"', 'top: "d"')
    copies = [("c", [noise(3, 3, 1, 1) * k, noise(3)]) for k in (1, 2)]
    saved = write_caffemodel(nets.folder / "w.caffemodel", [*copies, ("p", [[0.3]])])
    files = str(nets.prototxt(text)), str(saved)
    inputs = {"data": noise(1, 3, 4, 5)}
    assert_same_net(dnn.readNet(*files), cv2.dnn.readNet(*files), inputs)


def test_tensorrts_second_top_counts_each_images_rows(nets):
    model = nets.load(ssd(tops=["out", "keep_count"], confidence_threshold=0.4))
    found = model(torch.tensor(noise(2, 3, 32, 48)))
    images = found["out"][found["out"][..., 2] > 0][:, 0].tolist()
    assert found["keep_count"].ravel().tolist() == [images.count(0), images.count(1)]
    assert 0 < len(images) < 80


@pytest.mark.parametrize("name", ["broadcast", "faster r-cnn"])
def test_a_file_for_opencv_converts_or_names_the_dialect(name, nets):
    text = NETS[name].rpartition("layer { name")[0]
    assert "--dialect opencv" in nets.refusal(text)


def test_files_may_be_buffers_and_in_either_order(nets):
    prototxt, weights = nets.files(NETS["in place"])
    text, saved = prototxt.read_bytes(), np.fromfile(weights, np.uint8)
    theirs = cv2.dnn.readNet(str(weights), str(prototxt))
    theirs.setInput(noise(1, 3, 4, 5), scalefactor=2, mean=(1, 2, 3))
    expected = theirs.forward()
    for net in (
        dnn.readNet(weights, prototxt),
        dnn.readNet(config=str(weights), model=str(prototxt)),
        dnn.readNet("caffe", saved, text),
        dnn.readNetFromCaffe(text, saved),
        dnn.readNetFromCaffe(bufferProto=bytearray(text), bufferModel=saved),
    ):
        net.setInput(noise(1, 3, 4, 5), scalefactor=2, mean=(1, 2, 3))
        assert_close(net.forward(), expected)
        ticks, timings = net.getPerfProfile()
        assert ticks > 0 and timings.shape == theirs.getPerfProfile()[1].shape


def test_assigned_blobs_stand_in_for_missing_ones(nets):
    """As in the colorization recipe, which gives a convolution no bias."""
    text = IMAGE + layer("Scale", "gain", "data") + conv("ab", "gain", 2)
    saved = [("ab", [noise(2, 3, 1, 1) + 1, noise(2)])]
    weights = write_caffemodel(nets.folder / "w.caffemodel", saved)
    files = str(nets.prototxt(text)), str(weights)
    ours, theirs = dnn.readNetFromCaffe(*files), cv2.dnn.readNetFromCaffe(*files)
    ours.setInput(noise(1, 3, 4, 5))
    with pytest.raises(ConversionError, match="no weights for 'gain'"):
        ours.forward()
    for net in (ours, theirs):
        net.getLayer(net.getLayerId("ab")).blobs = [noise(2, 3, 1, 1)]
        net.getLayer(net.getLayerId("gain")).blobs = [np.full([1, 3], 2.6, np.float32)]
    assert_same_net(ours, theirs, {"data": noise(1, 3, 4, 5)})
    assert_close(ours.getParam("ab"), noise(2, 3, 1, 1))


class CentreCrop:
    def __init__(self, params, blobs):
        assert params == {"axis": 2, "offset": (1, 0)} and not blobs

    def getMemoryShapes(self, inputs):
        self.size = inputs[1][2:]
        self.start = [
            (n - m) // 2 for n, m in zip(inputs[0][2:], self.size, strict=True)
        ]
        return [[*inputs[0][:2], *self.size]]

    def forward(self, inputs):
        (y, x), (height, width) = self.start, self.size
        return [inputs[0][:, :, y : y + height, x : x + width]]


def test_a_registered_layer_replaces_the_built_in_one(nets):
    crop = layer(
        "Crop", "crop", "wide", "data", fields="crop_param {axis:2 offset:[1,0]}"
    )
    text = IMAGE + conv("wide", "data", 2, 3).replace("pad: 1", "pad: 4") + crop
    files = list(map(str, nets.files(text + layer("Sigmoid", "edges", "crop"))))
    ours, theirs = dnn.readNetFromCaffe(*files), cv2.dnn.readNetFromCaffe(*files)
    dnn.registerLayer("Crop", CentreCrop)
    cv2.dnn_registerLayer("Crop", CentreCrop)
    try:
        assert_same_net(ours, theirs, {"data": noise(1, 3, 6, 7)})
    finally:
        dnn.unregisterLayer("Crop")
        cv2.dnn_unregisterLayer("Crop")
