"""Each preset against a direct statement of the steps of its authors' script.

Arrays here are height x width x channels, and images are BGR. A script takes the
net, which maps such an input to its blobs, and an image, and returns the result.
"""

import math

import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import zoom

from caffe2torch.compiler.preprocessing.presets import PRESETS
from support import import_file
from support.matlab import cubic, imresize, triangle
from support.nets import conv, declare, layer
from support.running import noise, pixels_of, ran, save

CAFFE = (104.00698793, 116.66876762, 122.67891434)
DEEPLAB = (104.008, 116.669, 122.675)
VGG = (103.939, 116.779, 123.68)
ROUND = (104, 117, 123)


def opencv(x, size, how=cv2.INTER_LINEAR):
    return cv2.resize(x, (size[1], size[0]), interpolation=how)


def stretched(x):
    return (x - x.min()) / np.ptp(x)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def padded(x, side):
    return np.pad(x, [(0, max(side - n, 0)) for n in x.shape[:2]] + [(0, 0)])


def in_matlab(blob, mean, side, there, back, finish=lambda x: x):
    def script(net, image):
        x = imresize(image * 1.0, (side, side), there) - mean
        return finish(imresize(net(x)[blob][..., -1], image.shape, back))

    return script


def at_own_size(blobs, finish):
    def script(net, image):
        found = net(image - CAFFE)
        return finish(np.mean([found[blob][..., 0] for blob in blobs], 0))

    return script


def amulet(net, image):
    found = net(imresize(image * 1.0, (288, 288), triangle) - ROUND)
    contrast = np.mean([x[..., 1] - x[..., 0] for x in found.values()], 0)
    return imresize(contrast.clip(0), image.shape, triangle)


def c2snet(net, image):
    found = net(opencv(image, (224, 224)) - CAFFE)["saliencymap"]
    return stretched(opencv(found, image.shape))


def deepsaliency(net, image):
    found = net(opencv(image * 1.0, (500, 500)) - CAFFE)["outmap"]
    return stretched(opencv(found, image.shape))


def dva(net, image):
    found = net(opencv(image - VGG, (224, 224)))["final_attentionmap"][..., 0]
    return imresize(found / found.max(), image.shape)


def rsdnet(net, image):
    found = net(padded(image - (104, 116.669, 122.675), 513))
    height, width, _ = image.shape
    return found["predicted_saliency_mask_interp"][:height, :width, 0] / 255


def salnet(net, image):
    zoom = min(1, 320 / max(image.shape))
    x = cv2.resize(image * 1.0, None, fx=zoom, fy=zoom)
    levels = (net((x - (100, 110, 118)) * 2 / 255)["deconv1"] * 128 + 127).clip(0, 255)
    levels = opencv(levels, image.shape, cv2.INTER_CUBIC)
    levels = cv2.GaussianBlur(levels, (5, 5), 0).clip(0, 255)
    return levels / levels.max()


def at_400(*blobs):
    def script(net, image):
        found = net(imresize(image, (400, 400)) - CAFFE)
        return imresize(np.mean([found[x][..., 0] for x in blobs], 0), image.shape)

    return script


def salicon(net, image):
    def zoomed(x, size):  # SciPy mirrored in every mode then
        factors, planes = np.divide(size[:2], x.shape[:2]), x.transpose(2, 0, 1)
        return np.dstack([zoom(plane, factors, mode="mirror") for plane in planes])

    x = (image - VGG) / 255
    found = net(zoomed(x, (1200, 1600)), zoomed(x, (600, 800)))["saliency_map_out"]
    return zoomed(stretched(found), image.shape)[..., 0]


def cedn(net, image):
    height, width, _ = image.shape
    top, left = (512 - height) // 2, (512 - width) // 2
    margins = top, 512 - height - top, left, 512 - width - left
    found = net(cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, 0) - VGG)
    return found["probmap"][top : -margins[1], left : -margins[3], 0]


def deepskeleton(net, image):
    background = net(image - CAFFE)["fuse-out"][..., 0]
    return stretched(1 - background / background.max())  # by SciPy's imsave


def averaged(x, side, starts, predict):
    """The mean of the windows that cover each pixel. Their rows are all of `x`'s."""
    sums, counts = np.zeros((*x.shape[:2], 3)), np.zeros((*x.shape[:2], 1))
    for start in starts:
        sums[:, start : start + side] += predict(x[:, start : start + side])
        counts[:, start : start + side] += 1
    return sums / counts


def casenet(net, image):
    x = padded(image - DEEPLAB, 512)
    count = math.ceil(x.shape[1] / 512)
    starts = [round((x.shape[1] - 512) * n / max(count - 1, 1)) for n in range(count)]
    found = averaged(
        x, 512, starts, lambda part: 1 / (1 + np.exp(-net(part)["score_ce_fuse"]))
    )
    return found[: image.shape[0], : image.shape[1]]


def pspnet(base):
    def script(net, image):
        size = round((base + 1) * image.shape[0] / image.shape[1]), base + 1
        x = padded(imresize(image, size, triangle) - VGG, SIDE)
        stride = math.ceil(SIDE * 2 / 3)
        count = math.ceil((size[1] - SIDE) / stride) + 1
        starts = [min(n * stride, size[1] - SIDE) for n in range(count)]

        def predict(part):
            return softmax(net(part)["score"] + net(part[:, ::-1])["score"][:, ::-1])

        found = averaged(x, SIDE, starts, predict)[: size[0]]
        found = imresize(found, image.shape, triangle)
        return found / found.sum(-1, keepdims=True)

    return script


def crfrnn(net, image):
    found = net(padded(image - VGG[::-1], 500))["pred"]
    return softmax(found[: image.shape[0], : image.shape[1]])


def enet(net, image):
    found = net(opencv(image * 1.0, (512, 1024)))["deconv6_0_0"]
    return opencv(softmax(found), image.shape)


def icnet(net, image):
    found = net(imresize(image, (1025, 2049), triangle) - VGG)["conv6_interp"]
    return imresize(softmax(found), image.shape, triangle)


SIDE = 200  # of the test net's declared input, and so of PSPNet's windows
DSS = ["sigmoid-dsn3", "sigmoid-dsn4", "sigmoid-dsn5", "sigmoid-fuse"]
RADF = ["sigmoid-dsn1", "sigmoid-dsn1a", "sigmoid-fuse"]
DSC = ["sigmoid-global", "sigmoid-fuse"]
SMALL, WIDE = (23, 31), (24, 640)
# The last layer, the blobs, the script, and the images' sizes if not SMALL and WIDE.
SCRIPTS = {
    "srm": ("Softmax", ["prob"], in_matlab("prob", 0, 353, cubic, cubic, stretched)),
    "dgrl": (
        "Softmax",
        ["prob-net3", "prob-net1"],
        in_matlab("prob-net3", 0, 384, cubic, cubic, stretched),
    ),
    "afnet": (
        "Sigmoid",
        ["pre4_map-sm-R2"],
        in_matlab("pre4_map-sm-R2", ROUND, 224, triangle, cubic),
    ),
    "dhsnet": ("Sigmoid", ["RCL1_sm"], in_matlab("RCL1_sm", VGG, 224, cubic, cubic)),
    "picanet": ("Sigmoid", ["sm_1"], in_matlab("sm_1", DEEPLAB, 224, cubic, cubic)),
    "ucf": ("Softmax", ["loss"], in_matlab("loss", ROUND, 448, triangle, triangle)),
    "wss": ("Softmax", ["predict"], in_matlab("predict", VGG, 256, triangle, cubic)),
    "amulet": ("Softmax", ["one", "two"], amulet),
    "c2snet": ("Sigmoid", ["saliencymap", "probmap"], c2snet),
    "deepsaliency": ("Sigmoid", ["outmap"], deepsaliency),
    "dss": ("Sigmoid", [*DSS, "sigmoid-dsn2"], at_own_size(DSS, stretched)),
    "radf": ("Sigmoid", RADF, at_own_size(RADF, stretched)),
    "ras": ("Sigmoid", ["sigmoid-score1"], at_own_size(["sigmoid-score1"], stretched)),
    "hed": ("Sigmoid", DSS[::-1], at_own_size(["sigmoid-fuse"], lambda x: x)),
    "rcf": ("Sigmoid", DSS[::-1], at_own_size(["sigmoid-fuse"], lambda x: 1 - x)),
    "doobnet": ("Sigmoid", ["sigmoid_edge"], at_own_size(["sigmoid_edge"], abs)),
    "osvos": ("Sigmoid", ["sigmoid-fuse"], at_own_size(["sigmoid-fuse"], abs)),
    "sacnet": ("Sigmoid", ["sigmoid2", "sigmoid3"], at_400("sigmoid2")),
    "dsc": ("Sigmoid", [*DSC, "sigmoid-dsn1"], at_400(*DSC)),
    "salicon": ("Sigmoid", ["saliency_map_out"], salicon, SMALL),
    "cedn": ("Sigmoid", ["probmap"], cedn, SMALL),
    "deepskeleton": ("Softmax", ["fuse-out", "dsn5-out"], deepskeleton),
    "dva": ("Sigmoid", ["final_attentionmap", "attentionmap1"], dva),
    "rsdnet": (1, ["predicted_saliency_mask_interp"], rsdnet, SMALL),
    "salnet": (1, ["deconv1"], salnet),
    "casenet": (3, ["score_ce_fuse"], casenet, SMALL, (5, 1100)),
    "pspnet": (3, ["score"], pspnet(512), (7, 31), WIDE),
    "pspnet-cityscapes": (3, ["score"], pspnet(2048), (2, 31)),
    "crfrnn": (3, ["pred"], crfrnn, SMALL),
    "enet": (3, ["deconv6_0_0"], enet, SMALL),
    "fcn": (3, ["score"], lambda net, image: softmax(net(image - CAFFE)["score"])),
    "icnet": (3, ["conv6_interp"], icnet, (3, 2100)),
}


def net_text(end, blobs, gain):
    """A convolution for each blob. `end` is a last layer, or else its channels."""
    text = declare("data", 1, 3, SIDE, SIDE)
    text += layer("Power", "x", "data", fields=f"power_param {{ scale: {gain} }}")
    source = "x"
    if "saliency_map_out" in blobs:  # SALICON's two inputs
        text += declare("coarse", 1, 3, SIDE // 2, SIDE // 2)
        text += layer("InterpAdvance", "large", "coarse", "x")
        text += layer("Eltwise", "both", "x", "large")
        source = "both"
    for at, blob in enumerate(blobs):
        if isinstance(end, int):
            text += conv(blob, "x", end, 3)
        else:
            text += conv(
                f"c{at}", source, 5 if "-out" in blob else 1 + (end == "Softmax"), 3
            )
            text += layer(end, blob, f"c{at}")
    return text


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_does_what_its_script_does(nets, tmp_path, name):
    end, blobs, script, *sizes = SCRIPTS[name]
    gain = {"rsdnet": 2, "salnet": 1, "salicon": 1}.get(name, 0.02)
    folder = nets.convert(net_text(end, blobs, gain), preset=name)
    model = import_file(folder / "model.py").load()

    def net(*inputs):
        planes = (x.transpose(2, 0, 1)[None].copy() for x in inputs)
        with torch.no_grad():
            found = model(*(torch.tensor(x).float() for x in planes))
        found = found if isinstance(found, dict) else {blobs[0]: found}
        return {blob: y[0].permute(1, 2, 0).numpy() for blob, y in found.items()}

    for at, size in enumerate(sizes or (SMALL, WIDE)):
        pixels, out = noise(*size), tmp_path / f"out{at}"
        ran(folder, save(tmp_path / "a.png", pixels), "-o", out, "--raw")
        expected = script(net, np.ascontiguousarray(pixels[..., ::-1])).clip(0, 1)
        assert np.ptp(expected) > 0.1
        if expected.ndim == 2:
            saved = pixels_of(out / "a.png")
            np.testing.assert_allclose(saved, expected * 255, atol=0.55)
        else:
            result = np.load(out / "a.npz")["result"].transpose(1, 2, 0)
            # A pixel that is resized to a half may round either way.
            np.testing.assert_allclose(result, expected, atol=1 / 255)
