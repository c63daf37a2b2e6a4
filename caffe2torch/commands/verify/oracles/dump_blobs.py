"""Save every layer's value in Caffe, for `caffe2torch verify --against`.

    python dump_blobs.py deploy.prototxt weights.caffemodel --out dump.npz

It runs on Python 2.7 and 3, with any fork's pycaffe.
"""

# mypy: ignore-errors
import argparse
import collections
import io
import os
import tempfile
import zipfile

import caffe
import numpy as np
from caffe.proto import caffe_pb2
from google.protobuf import text_format


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prototxt")
    parser.add_argument("weights", nargs="?")
    parser.add_argument("--out", default="dump.npz")
    parser.add_argument("--inputs", help="an .npz of input/NAME arrays; else seeded")
    parser.add_argument("--phase", choices=["test", "train"], default="test")
    parser.add_argument("--stage", action="append", default=[])
    parser.add_argument("--level", type=int)
    parser.add_argument("--gpu", action="store_true")
    return parser.parse_args()


def text(name):
    return name.decode("utf-8", "replace") if isinstance(name, bytes) else name


def layers_of(spec):
    return getattr(spec, "layer", None) or spec.layers


def note_declared(spec, inputs, wanted):
    """Put plain inputs in place of the data layers, and drop what is not wanted."""
    layers = layers_of(spec)
    for at in reversed(range(len(layers))):
        tops = set(layers[at].top)
        replaced = not layers[at].bottom and tops.intersection(inputs)
        if replaced or (wanted and not tops & wanted):
            del layers[at]
        elif wanted:
            wanted.update(layers[at].bottom)
    # Old forks lack `input_shape`, and Caffe drops it when it upgrades a V0 file.
    is_v0 = any(getattr(layer, "layer", None) and layer.layer.name for layer in layers)
    has_shapes = hasattr(spec, "input_shape") and not is_v0
    for field in ["input", "input_dim"] + ["input_shape"] * has_shapes:
        spec.ClearField(field)
    for name, value in inputs.items():
        spec.input.append(name)
        if has_shapes:
            spec.input_shape.add().dim.extend(value.shape)
        else:
            spec.input_dim.extend((value.shape + (1, 1, 1, 1))[:4])


def load(spec, args):
    spec.state.stage.extend(args.stage)
    level = spec.state.level if args.level is None else args.level
    spec.state.level = level
    with tempfile.NamedTemporaryFile("w", suffix=".prototxt", delete=False) as file:
        file.write(text_format.MessageToString(spec))
    try:
        if hasattr(caffe, "TEST"):
            phase = getattr(caffe, args.phase.upper())
            net = caffe.Net(file.name, phase, **({"level": level} if level else {}))
        else:  # before 2015, the phase was global
            getattr(caffe, "set_phase_" + args.phase)()
            return caffe.Net(file.name, args.weights)
    finally:
        os.remove(file.name)
    if args.weights:
        net.copy_from(args.weights)
    return net


def tops_by_layer(net, spec):
    """Each layer's tops. The splits that Caffe inserts have none that matter."""
    if hasattr(net, "_top_ids"):
        names, places = list(map(text, net.blobs)), range(len(net._layer_names))
        tops = [[names[i] for i in net._top_ids(at)] for at in places]
        declared = {top for layer in layers_of(spec) for top in layer.top}
        return [[top for top in each if top in declared] for each in tops]
    waiting = collections.defaultdict(list)
    for layer in layers_of(spec):
        waiting[layer.name or layer.layer.name].append(list(layer.top))
    return [(waiting[text(name)] or [[]]).pop(0) for name in net._layer_names]


def run(net, spec, inputs):
    """Yield keys and values, layer by layer, before a later layer overwrites them."""
    blobs = {text(name): blob for name, blob in net.blobs.items()}
    random, writes = np.random.RandomState(0), collections.Counter()
    for name in inputs or map(text, net.inputs):
        data = blobs[name].data
        value = inputs[name] if inputs else random.uniform(-128, 127, data.shape)
        data[...] = value.reshape(data.shape)
        writes[name] = 1
        yield "input/" + name, data
    given = set(writes)
    for at, tops in enumerate(tops_by_layer(net, spec)):
        net._forward(at, at)
        if given.intersection(tops) and net.layers[at].type == "Input":
            continue
        for name in tops:
            writes[name] += 1
            yield "step/" + str(writes[name]) + "/" + name, blobs[name].data


def main():
    args = parse_arguments()
    if args.gpu:
        caffe.set_mode_gpu()
    spec, inputs = caffe_pb2.NetParameter(), {}
    with open(args.prototxt, "rb") as file:
        text_format.Merge(text(file.read()).encode("utf-8"), spec)
    if args.inputs:
        saved = np.load(args.inputs, allow_pickle=False)
        inputs = {text(k)[6:]: saved[k] for k in saved.files if k[:6] == "input/"}
        note_declared(
            spec, inputs, set(saved["wanted"]) if "wanted" in saved.files else None
        )
    net = load(spec, args)
    partial = args.out + ".part"
    with zipfile.ZipFile(partial, "w", allowZip64=True) as dump:
        for key, value in run(net, spec, inputs):
            buffer = io.BytesIO()
            np.save(buffer, value)
            dump.writestr(key + ".npy", buffer.getvalue())
    getattr(os, "replace", os.rename)(partial, args.out)


if __name__ == "__main__":
    main()
