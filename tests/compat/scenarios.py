"""Uses of pycaffe, each of which yields what a script would see.

They run under a live Caffe too, whose values the tests hold ours to. To record those:

    /path/to/caffe/python tests/compat/scenarios.py fixtures/pycaffe/expected.npz
"""

import os
import sys
import tempfile

import numpy as np

BRANCHES = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
  param { lr_mult: 1 } param { lr_mult: 2 decay_mult: 0 }
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }
layer { name: "bn" type: "BatchNorm" bottom: "conv" top: "conv"
  param { lr_mult: 0 } param { lr_mult: 0 } param { lr_mult: 0 } }
layer { name: "scale" type: "Scale" bottom: "conv" top: "conv"
  scale_param { bias_term: true } }
layer { name: "relu" type: "PReLU" bottom: "conv" top: "conv" }
layer { name: "a" type: "Convolution" bottom: "conv" top: "a" param { name: "w" }
  convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "tanh" type: "TanH" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b" param { name: "w" }
  param { lr_mult: 0 } convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "sum" type: "Eltwise" bottom: "conv" bottom: "b" top: "sum" }
layer { name: "pool" type: "Pooling" bottom: "sum" top: "pool"
  pooling_param { pool: AVE global_pooling: true } }
layer { name: "flat" type: "Flatten" bottom: "pool" top: "flat" }
layer { name: "sigmoid" type: "Sigmoid" bottom: "flat" top: "flat" }
layer { name: "fc" type: "InnerProduct" bottom: "flat" top: "fc"
  inner_product_param { num_output: 3 } }
"""
DEPLOY = (
    'input: "data" input_dim: 2 input_dim: 3 input_dim: 5 input_dim: 6'
    + BRANCHES
    + 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }'
)
LOSSES = """
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss"
  loss_weight: 2 }
layer { name: "top1" type: "Accuracy" bottom: "fc" bottom: "label" top: "top1" }
layer { name: "size" type: "Reduction" bottom: "fc" top: "size" loss_weight: 0.1
  reduction_param { operation: SUMSQ } }
layer { name: "twice" type: "Power" bottom: "size" top: "twice"
  power_param { scale: 2 } }
"""
TRAIN_VAL = (
    """layer { name: "data" type: "MemoryData" top: "data" top: "label"
  memory_data_param { batch_size: 2 channels: 3 height: 5 width: 6 } }"""
    + BRANCHES
    + LOSSES
)
SOLVER = """net: "net.prototxt" base_lr: 0.05 weight_decay: 0.01 iter_size: 2
lr_policy: "multistep" stepvalue: 1 stepvalue: 4 gamma: 0.5 clip_gradients: 3
test_iter: 1 test_interval: 2 snapshot_prefix: "run" solver_mode: CPU """
RULES = {
    "SGD": "momentum: 0.9",
    "Nesterov": "momentum: 0.9",
    "AdaGrad": "delta: 1e-3",
    "RMSProp": "delta: 1e-3",
    "AdaDelta": "momentum: 0.9 delta: 1e-3",
    "Adam": "momentum: 0.9 delta: 1e-3",
}


def noise(seed, *shape):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype(np.float32)


def write(name, text):
    with open(name, "w") as file:
        file.write(text)
    return name


def seed_weights(net):
    for number, (name, blobs) in enumerate(net.params.items()):
        for at, blob in enumerate(blobs):
            values = noise(10 * number + at, *blob.data.shape)
            blob.data[...] = 1 + values / 2 if name == "bn" else values
    return net


def deploy(caffe, head=""):
    return seed_weights(caffe.Net(write("net.prototxt", head + DEPLOY), caffe.TEST))


def state(net, side):
    for name, blob in net.blobs.items():
        yield name, getattr(blob, side)
    for name, blobs in net.params.items():
        for at, blob in enumerate(blobs):
            yield f"{name} {at}", getattr(blob, side)


def names(caffe):
    for text in (DEPLOY, TRAIN_VAL):
        net = caffe.Net(write("net.prototxt", text), caffe.TRAIN)
        yield "blobs", list(net.blobs)
        yield "layers", list(net._layer_names)
        yield "types", [layer.type for layer in net.layers]
        yield "params", list(net.params)
        yield "ends", [*net.inputs, "|", *net.outputs]
        yield "loss weights", list(net.blob_loss_weights.values())
        for wires in (net.top_names, net.bottom_names):
            yield "wires", [" ".join(blobs) for blobs in wires.values()]


def every_blob_after_forward(caffe):
    net = deploy(caffe)
    for seed in range(2):
        yield "prob", net.forward(data=noise(seed, 2, 3, 5, 6))["prob"]
    net.blobs["data"].data[...] = 0  # the inner blobs are still the last pass's
    net.params["conv"][0].data[...] = 0
    yield from state(net, "data")


def arrays_stay_live(caffe):
    net = deploy(caffe)
    data, inner = net.blobs["data"].data[1], net.blobs["a"].data
    result = net.forward()["prob"]
    for seed in range(4):
        data[...] = noise(seed, 3, 5, 6)
        net.forward()
        yield "result", result
        yield "inner", inner
    mean, bias = net.params["bn"][0].data, net.params["fc"][1].data[:1]
    for _ in range(2):
        mean += 1
        bias -= 1
        yield "changed", net.forward()["prob"]
    mean *= 2
    del mean, bias
    yield "let go", net.forward()["prob"]


def reshape_and_ranges(caffe):
    net = deploy(caffe)
    for seed, shape in enumerate([(1, 3, 7, 4), (3, 3, 2, 2), (1, 3, 7, 4)]):
        net.blobs["data"].reshape(*shape)
        if seed == 1:
            net.reshape()
            yield "shape", list(net.blobs["sum"].shape)
        net.blobs["data"].data[...] = noise(seed, *shape)
        yield "whole", net.forward()["prob"]
        pool = net.blobs["pool"]
        yield "sizes", [pool.num, pool.channels, net.blobs["fc"].width, pool.count]
    net.blobs["data"].data[...] += 1
    yield "before its norm", net.forward(end="conv")["conv"]
    yield "stale", net.blobs["b"].data
    net.blobs["b"].data[...] *= 3
    yield from sorted(net.forward(["sum"], start="sum").items())


def backward(caffe):
    for head in ("force_backward: true ", ""):
        net = deploy(caffe, head)
        for seed in range(2):  # the weights' gradients add up
            net.forward(data=noise(seed, 2, 3, 5, 6))
            yield "data", net.backward(prob=noise(1, 2, 3))["data"]
        for name in ("data", "fc", "b", "conv_relu_0_split_0"):
            yield name, net.blobs[name].diff
        for name in ("conv", "scale", "relu", "a", "b"):
            yield name, net.params[name][0].diff


def backward_in_place(caffe):
    """No blob is left to show the values between the layers."""
    text = "force_backward: true " + DEPLOY.partition('layer { name: "a"')[0]
    net = seed_weights(caffe.Net(write("net.prototxt", text), caffe.TEST))
    for seed in range(2):
        net.forward(data=noise(seed, 2, 3, 5, 6))
    yield "data", net.backward(conv=noise(2, 2, 4, 5, 6))["data"]


def gradient_ascent(caffe):
    net = deploy(caffe, "force_backward: true ")
    image, target = net.blobs["data"], net.blobs["sum"]
    image.data[...] = noise(0, 2, 3, 5, 6)
    for _ in range(3):
        net.forward(end="sum")
        target.diff[:] = target.data
        net.backward(start="sum")
        image.data[:] += 0.1 * image.diff / np.abs(image.diff).mean()
    yield "image", image.data


def many_samples(caffe):
    net, images = deploy(caffe, "force_backward: true "), noise(0, 5, 3, 5, 6)
    yield from sorted(net.forward_all(["pool"], data=images).items())
    values, gradients = net.forward_backward_all(data=images, prob=noise(1, 5, 3))
    yield "prob", values["prob"]
    yield "data", gradients["data"]


def saving_and_sharing(caffe):
    first, image = deploy(caffe), noise(0, 2, 3, 5, 6)
    first.save("w.caffemodel")
    first.save_hdf5("w.h5")
    nets = [caffe.Net("net.prototxt", caffe.TEST) for _ in range(3)]
    held = nets[0].params["fc"][0].data
    nets[0].copy_from("w.caffemodel")
    nets[1].load_hdf5("w.h5")
    nets[2].share_with(first)
    nets.append(caffe.Net("net.prototxt", "w.caffemodel", caffe.TEST))
    yield "held", held
    for _ in range(2):
        for net in nets:
            yield "prob", net.forward(data=image)["prob"]
        first.params["scale"][0].data[...] *= -1


def open_solver(caffe, rule, fields=""):
    write("net.prototxt", TRAIN_VAL)
    text = f'{SOLVER} type: "{rule}" {RULES[rule]} {fields}'
    solver = caffe.get_solver(write("solver.prototxt", text))
    solver.data = noise(0, 4, 3, 5, 6), np.float32([0, 2, 1, 2])
    for net in (solver.net, solver.test_nets[0]):
        net.set_input_arrays(*solver.data)
    return solver


def solvers(caffe):
    for rule in RULES:
        hdf5 = rule == "Adam"
        solver = open_solver(caffe, rule, "snapshot_format: HDF5" * hdf5)
        seed_weights(solver.net)
        solver.step(3)
        yield "loss", solver.net.blobs["loss"].data
        yield "test", solver.test_nets[0].blobs["fc"].data
        yield "step", solver.net.params["fc"][0].diff
        solver.snapshot()
        solver = open_solver(caffe, rule)
        solver.restore("run_iter_3.solverstate" + ".h5" * hdf5)
        solver.step(2)
        yield "iter", solver.iter
        weights = [x.data.ravel() for xs in solver.net.params.values() for x in xs]
        yield rule, np.concatenate(weights)


def transformer_and_classifier(caffe):
    deploy(caffe).save("w.caffemodel")
    mean, images = np.array([0.1, 0.2, 0.3]), list(np.abs(noise(0, 2, 8, 9, 3)))
    options = {"input_scale": 0.5, "raw_scale": 4, "channel_swap": (2, 0, 1)}
    net = caffe.Classifier("net.prototxt", "w.caffemodel", (8, 9), mean, **options)
    yield "centre", net.predict(images, False)
    blob = net.transformer.preprocess("data", images[0][:5, :6])
    yield "there", blob
    yield "back", net.transformer.deprocess("data", blob)
    yield "crops", caffe.io.oversample(images[:1], (3, 4))
    yield "five channels", caffe.io.resize_image(noise(1, 4, 3, 5), (6, 7))
    datum = caffe.io.array_to_datum(np.arange(6, dtype=np.uint8).reshape(1, 2, 3), 7)
    yield "datum", list(datum.SerializeToString())
    text = caffe.io.arraylist_to_blobprotovector_str([noise(2, 2, 1), noise(3, 3)])
    yield "vector", list(text)
    yield "array", caffe.io.blobprotovector_str_to_arraylist(text)[0]


def net_spec(caffe):
    from importlib import import_module

    crop = import_module(caffe.__name__ + ".coord_map").crop
    n, layers, params = caffe.NetSpec(), caffe.layers, caffe.params
    n.data, n.label = layers.Data(ntop=2, backend=params.Data.LMDB, batch_size=2)
    conv = layers.Convolution(
        n.data,
        kernel_size=3,
        pad=10,
        engine=params.Convolution.CAFFE,
        param=[{"lr_mult": 1}, {"lr_mult": 2}],
        weight_filler={"type": "xavier"},
    )
    n.relu = layers.ReLU(conv, in_place=True, include={"phase": caffe.TEST})
    pool = layers.Pooling(n.relu, pool=params.Pooling.AVE, kernel_size=2, stride=2)
    n["up"] = layers.Deconvolution(
        layers.LRN(pool, local_size=3),
        convolution_param={"kernel_size": 4, "stride": 2},
    )
    n.score = crop(n.up, n.data)
    n.rest = layers.Silence(n.label, ntop=0)
    yield "text", str(n.to_proto()).replace(".0\n", "\n")
    yield "unnamed", list(pool.to_proto().SerializeToString())


SCENARIOS = [
    names,
    every_blob_after_forward,
    arrays_stay_live,
    reshape_and_ranges,
    backward,
    backward_in_place,
    gradient_ascent,
    many_samples,
    saving_and_sharing,
    solvers,
    transformer_and_classifier,
    net_spec,
]


def seen(scenario, caffe):
    return {
        f"{scenario.__name__} {at} {name}": np.array(value)
        for at, (name, value) in enumerate(scenario(caffe))
    }


if __name__ == "__main__":
    import caffe

    target, values = os.path.abspath(sys.argv[1]), {}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for scenario in SCENARIOS:
            values.update(seen(scenario, caffe))
    np.savez_compressed(target, **values)
