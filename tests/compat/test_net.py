"""What our pycaffe does beyond Caffe's, and what a recording cannot show."""

import itertools
import sys
import warnings

import numpy as np
import pytest
import torch
from google.protobuf import text_format
from PIL import Image

import caffe2torch
from caffe2torch import ConversionError
from caffe2torch.compat import caffe
from caffe2torch.compat.engine.converted import Converted
from caffe2torch.compat.session import SESSION
from support import DEMO
from support.nets import conv, declare, layer, write_caffemodel

FILLER = 'weight_filler { type: "gaussian" }'
NET = (
    declare("data", 1, 2, 4, 5)
    + conv("a", "data", 3, 3, FILLER)
    + layer("TanH", "b", "a")
    + conv("c", "b", 2, 1, FILLER)
)


def python_layer(name, *bottoms, module=__name__, top=None, fields=""):
    text = f'python_param {{ module: "{module}" layer: "{name}" param_str: "3" }}'
    return layer("Python", name, *bottoms, top=top, fields=f"{text} {fields}")


def test_a_forks_net_gives_the_converted_models_values():
    net = caffe.Net(*DEMO, caffe.TEST)
    x = torch.rand(net.blobs["data"].shape) * 100
    inner = list(net.blobs)[len(net.blobs) // 2].partition("_split")[0]
    inner = next(
        name for name in net.blobs if inner.startswith(name) and "conv" in name
    )
    expected = caffe2torch.load(*DEMO, outputs=[inner, *net.outputs])(x)
    net.forward(data=x.numpy())
    for name, tensor in expected.items():
        margin = 1e-4 * float(tensor.detach().abs().max())
        np.testing.assert_allclose(net.blobs[name].data, tensor.detach(), 0, margin)


def test_inner_blobs_cost_one_pass_and_only_if_read(nets, monkeypatch):
    net, passes, compute = (
        caffe.Net(nets.prototxt(NET), caffe.TEST),
        [],
        Converted.compute,
    )
    monkeypatch.setattr(
        Converted,
        "compute",
        lambda x, *a, **k: passes.append(x.name) or compute(x, *a, **k),
    )
    for _ in range(3):
        net.forward()
    assert net.blobs["b"].shape == (1, 3, 4, 5) and not passes
    for value in range(4):
        net.forward(data=np.full((1, 2, 4, 5), value))
        np.testing.assert_allclose(
            net.blobs["b"].data, np.tanh(net.blobs["a"].data), 1e-5
        )
    assert passes == ["a", "b", "c"]


def test_trying_every_end_does_not_copy_the_net_for_each(nets):
    names = ["data", *(f"c{at}" for at in range(20))]
    layers = (conv(b, a, 2, 1, FILLER) for a, b in itertools.pairwise(names))
    net = caffe.Net(nets.prototxt(declare("data", 1, 2, 1, 1) + "".join(layers)))
    net.blobs["data"].data[...] = 1
    tops = [net.forward(end=name)[name].copy() for name in names[1:]]
    for name, top in zip(names[1:], tops, strict=True):
        np.testing.assert_allclose(net.blobs[name].data, top, 1e-4)
    assert 0 < net._engine._fused < 4 * len(names)


def test_a_layer_that_the_caffemodel_lacks_warns_unless_the_script_sets_it(nets):
    prototxt = nets.prototxt(NET)
    saved = [("a", [np.ones((3, 2, 3, 3)), np.ones(3)])]
    weights = write_caffemodel(nets.folder / "w.caffemodel", saved)
    net = caffe.Net(prototxt, weights, caffe.TEST)
    assert net.params["c"][0].data.std() > 0
    with pytest.warns(UserWarning, match="no weights for 'c'\\.") as caught:
        net.forward()
    assert caught[0].filename == __file__
    mended, unloaded = caffe.Net(prototxt, weights), caffe.Net(prototxt, caffe.TEST)
    mended.params["c"][0].data[...] = 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for one in (net, mended, unloaded):
            one.forward()


def test_weights_that_do_not_fit_leave_the_net_as_it_was(nets):
    net = caffe.Net(nets.prototxt(NET), caffe.TEST)
    before = net.params["a"][0].data.copy()
    saved = [("a", [np.ones((3, 2, 3, 3)), np.ones(3)]), ("c", [np.ones((7, 3))] * 2)]
    with pytest.raises(ConversionError, match="layer 'c'"):
        net.copy_from(write_caffemodel(nets.folder / "w.caffemodel", saved))
    assert (net.params["a"][0].data == before).all()
    with pytest.raises(RuntimeError, match="Could not open file"):
        net.copy_from("missing.caffemodel")


def test_fillers_differ_between_nets_until_a_seed_is_set(nets):
    def drawn():
        return caffe.Net(nets.prototxt(NET), caffe.TRAIN).params["a"][0].data.tolist()

    caffe.set_random_seed(1)
    first, second = drawn(), drawn()
    caffe.set_random_seed(1)
    assert second != first == drawn()


def test_a_reordered_weight_gets_its_gradient_in_caffes_order(nets):
    fields = f"lstm_param {{ num_output: 2 {FILLER} }}"
    text = "force_backward: true " + declare("x", 3, 1, 2)
    net = caffe.Net(nets.prototxt(text + layer("Lstm", "y", "x", fields=fields)), 0)
    net.forward(x=np.float32([[[1, -1]], [[0.5, 2]], [[0, 1]]]))
    net.backward(y=np.ones(net.blobs["y"].shape))
    weight, slopes = net.params["y"][0], []
    for at in range(weight.count):
        sums = []
        for change in (0.01, -0.02, 0.01):
            weight.data.flat[at] += change
            sums.append(net.forward()["y"].sum())
        slopes.append((sums[0] - sums[1]) / 0.02)
    np.testing.assert_allclose(weight.diff.ravel(), slopes, 0, 2e-3)


class Pairs(caffe.Layer):
    """Gives x and 3 x, for another number of samples each time."""

    def setup(self, bottom, top):
        self.count = 0

    def reshape(self, bottom, top):
        self.count = self.count % 3 + 1
        for blob in top:
            blob.reshape(self.count, 1)

    def forward(self, bottom, top):
        top[0].data[...] = 1
        top[1].data[...] = float(self.param_str)


class Gain(caffe.Layer):
    def setup(self, bottom, top):
        assert (str(self.phase), self.param_str_) == ("TRAIN", "3")
        self.blobs.add_blob(1)

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.blobs[0].data * bottom[0].data

    def backward(self, top, propagate_down, bottom):
        assert propagate_down == [False] and self.phase == caffe.TRAIN
        self.blobs[0].diff[...] += np.vdot(top[0].diff, bottom[0].data)


def test_python_layers_feed_a_solver_and_learn(nets, capsys):
    text = python_layer("Pairs", top=["x", "y"]) + python_layer("Gain", "x")
    net = nets.prototxt(text + layer("EuclideanLoss", "loss", "Gain", "y"))
    fields = 'base_lr: 0.5 lr_policy: "fixed" max_iter: 2 display: 1'
    solver = caffe.SGDSolver(nets.prototxt(f'net: "{net.name}" {fields}'))
    solver.solve()
    assert solver.net.params["Gain"][0].data.tolist() == [2.25]
    assert isinstance(solver.net.layers[0], Pairs)
    assert (
        "Train net output #0: loss = 1.125 (* 1 = 1.125 loss)"
        in capsys.readouterr().err
    )
    assert (nets.folder / "net1_iter_2.solverstate").exists()


def test_a_frozen_norm_neither_learns_nor_decays(nets):
    frozen = layer("BN", "bn", "c", fields="bn_param { frozen: true }")
    loss = layer("Reduction", "sum", "bn", fields="loss_weight: 1")
    net, weights = nets.files(NET + frozen + loss)
    fields = 'base_lr: 0.1 lr_policy: "fixed" weight_decay: 0.1'
    solver = caffe.SGDSolver(nets.prototxt(f'net: "{net.name}" {fields}'))
    solver.net.copy_from(weights)
    before = {k: blobs[1].data.tolist() for k, blobs in solver.net.params.items()}
    solver.step(1)
    after = {k: blobs[1].data.tolist() for k, blobs in solver.net.params.items()}
    assert [name for name in before if before[name] == after[name]] == ["bn"]


def test_a_prototxt_alone_imports_and_calls_nothing(nets, monkeypatch):
    code = "from caffe2torch.compat import caffe\nclass Own(caffe.Layer): pass\n"
    (nets.folder / "their_layers.py").write_text(code)
    monkeypatch.syspath_prepend(nets.folder)
    prototxt = nets.prototxt(python_layer("Own", module="their_layers"))
    with pytest.raises(ConversionError, match="--python-layers"):
        caffe.Net(prototxt, caffe.TEST)
    assert "their_layers" not in sys.modules
    monkeypatch.setattr(SESSION, "layer_folders", [nets.folder])
    assert type(caffe.Net(prototxt, caffe.TEST).layers[0]).__name__ == "Own"
    del sys.modules["their_layers"]
    for module, name in (("os", "getcwd"), ("pathlib", "Path")):
        with pytest.raises(ConversionError, match="subclass of caffe.Layer"):
            caffe.Net(nets.prototxt(python_layer(name, module=module)), caffe.TEST)


def test_a_data_layer_reads_its_files_in_turn(nets):
    for level in (10, 20, 30):
        Image.new("RGB", (3, 2), (level, 0, 0)).save(nets.folder / f"{level}.png")
    (nets.folder / "list.txt").write_text("10.png 0\n20.png 1\n30.png 2\n")
    fields = 'image_data_param { source: "list.txt" batch_size: 2 }'
    text = layer("ImageData", "data", top=["data", "label"], fields=fields)
    net = caffe.Net(nets.prototxt(text), caffe.TEST)
    assert net.blobs["data"].shape == (2, 3, 2, 3) and net.inputs == []
    assert [net.forward()["label"].tolist() for _ in range(2)] == [[0, 1], [2, 0]]
    assert net.blobs["data"].data[:, 2, 0, 0].tolist() == [30, 10]
    (nets.folder / "list.txt").unlink()
    with pytest.raises(ConversionError, match=r"list.txt'\. Correct the path\.$"):
        caffe.Net(nets.prototxt(text), caffe.TEST)


def test_images_load_in_rgb_and_ten_crops_are_averaged(nets):
    pixels = np.random.RandomState(0).randint(256, size=(6, 7, 4), dtype=np.uint8)
    Image.fromarray(pixels).save(nets.folder / "a.png")
    Image.fromarray(pixels[..., 0]).save(nets.folder / "gray.png")
    image = caffe.io.load_image(nets.folder / "a.png")
    np.testing.assert_allclose(image, pixels[..., :3] / 255, 1e-6)
    assert caffe.io.load_image(nets.folder / "gray.png").shape == (6, 7, 3)
    assert caffe.io.load_image(nets.folder / "gray.png", False).shape == (6, 7, 1)
    files = nets.files(declare("data", 4, 3, 4, 5) + conv("c", "data", 2))
    net = caffe.Classifier(*files, image_dims=(6, 7))
    crops = caffe.io.oversample([image], (4, 5)).transpose(0, 3, 1, 2)
    expected = net.forward_all(data=crops)["c"].mean(0).ravel()
    np.testing.assert_allclose(net.predict([image])[0], expected, 1e-5)


def test_the_schema_has_caffes_names_and_the_forks_fields():
    pb2 = caffe.proto.caffe_pb2
    net = text_format.Merge(DEMO[0].read_text(), pb2.NetParameter())
    assert any(x.interp_param.zoom_factor > 1 for x in net.layer)
    assert pb2.PoolingParameter.PoolMethod.Name(pb2.PoolingParameter.AVE) == "AVE"
    assert pb2.V1LayerParameter.LayerType.Value("CONVOLUTION") == 4
    assert (pb2.TRAIN, pb2.TEST) == (caffe.TRAIN, caffe.TEST)


@pytest.mark.parametrize("name", ["NCCL", "Detector"])
def test_what_is_not_offered_says_so(name):
    with pytest.raises(AttributeError, match=f"caffe2torch has no caffe.{name}"):
        getattr(caffe, name)
