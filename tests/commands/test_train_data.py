"""Data layers and folders of pairs, as batches."""

import h5py
import lmdb
import numpy as np
import pytest
from PIL import Image

from caffe2torch import ConversionError
from caffe2torch.formats.schema import message_class
from caffe2torch.runtime.preprocessing import resize_bytes
from support.jobs import FILLER, feed_of, scorer, seg_data, write_job, write_pairs
from support.nets import conv, declare, layer

CLASSIFIER = layer(
    "InnerProduct", "fc", "data", fields="inner_product_param { num_output: 5 }"
) + layer("SoftmaxWithLoss", "loss", "fc", "label")


def bgr(path):
    return np.array(Image.open(path)).transpose(2, 0, 1)[::-1].astype(np.float32)


def source(kind, fields, name="data", tops=("data", "label")):
    return layer(kind, name, top=list(tops), fields=fields)


def paired_lists(tmp_path, masks=5, foreground=1):
    write_pairs(tmp_path, foreground=foreground)
    for name, count in (("images", 5), ("masks", masks)):
        lines = (f"/home/author/{name}/{at}.png 0\r\n" for at in range(count))
        (tmp_path / f"{name}.txt").write_text("".join(lines))
    block = (
        "transform_param {{ mirror: true crop_size: 6 }} "
        'image_data_param {{ source: "/home/author/{}.txt" batch_size: 3 {} }}'
    )
    net = source(
        "ImageData", block.format("images", "shuffle: true"), tops=["data", "a"]
    )
    mask = block.format("masks", "is_color: false")
    net += source("ImageData", mask, "label", ["label", "b"]) + scorer()
    return write_job(tmp_path, net.replace("ignore_label: 255", ""))


def test_paired_lists_stay_in_step_and_their_paths_can_be_moved(tmp_path):
    solver = paired_lists(tmp_path)
    with pytest.raises(ConversionError, match=f"--path /home/author={tmp_path}$"):
        feed_of(solver)
    feed = feed_of(solver, paths={"/home/author/": str(tmp_path), "/home/auth": "no"})
    batches = [feed.batch(number) for number in range(6)]
    for batch in batches:
        assert ((batch["data"][:, 2:] > 127) == batch["label"]).all()
    assert not batches[0]["data"].equal(batches[5]["data"])
    (tmp_path / "masks/3.png").unlink()
    with pytest.raises(ConversionError, match=r"cannot find .*masks/3\.png"):
        feed_of(solver, paths={"/home/author": str(tmp_path)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"masks": 4}, "out of step"),
        ({"foreground": 255}, r"\.png: it has the label 255"),
    ],
)
def test_lists_that_do_not_fit_are_refused(tmp_path, change, message):
    solver = paired_lists(tmp_path, **change)
    with pytest.raises(ConversionError, match=message):
        feed_of(solver, paths={"/home/author": str(tmp_path)}).batch(0)


def test_image_data_gives_each_image_once_an_epoch(tmp_path):
    write_pairs(tmp_path)
    (tmp_path / "images/0.png").rename(tmp_path / "images/with space.png")
    names = ["with space", 1, 2, 3, 4]
    (tmp_path / "list.txt").write_text(
        "".join(f"{n}.png {at}\n" for at, n in enumerate(names))
    )
    fields = (
        "transform_param { mean_value: [1, 2, 3] scale: 0.5 } image_data_param { "
        'source: "list.txt" root_folder: "images/" batch_size: 5 shuffle: true }'
    )
    feed = feed_of(write_job(tmp_path, source("ImageData", fields) + CLASSIFIER))
    first, second = feed.batch(0), feed.batch(1)
    assert sorted(first["label"]) == sorted(second["label"]) == [0, 1, 2, 3, 4]
    assert first["label"].tolist() != second["label"].tolist()
    for image, label in zip(first["data"], first["label"], strict=True):
        expected = bgr(tmp_path / f"images/{names[int(label)]}.png")
        assert np.array_equal(image, (expected - [[[1]], [[2]], [[3]]]) / 2)


def test_resizing_gives_the_bytes_that_caffe_gave():
    image = np.array([[[172, 47, 117, 192], [67, 251, 195, 103], [9, 211, 21, 242]]])
    assert resize_bytes(image, (2, 7))[0].tolist() == [
        [146, 129, 101, 117, 139, 158, 170],
        [24, 94, 207, 143, 75, 156, 207],
    ]


def test_image_seg_data_pads_with_the_mean_and_the_ignored_label(tmp_path):
    write_pairs(tmp_path, count=1)
    batch = feed_of(write_job(tmp_path, seg_data(1, "crop_size: 12") + scorer())).batch(
        0
    )
    expected = (bgr(tmp_path / "images/0.png") - 128) * 0.02
    expected = np.pad(expected, [(0, 0), (0, 3), (0, 1)])
    np.testing.assert_allclose(batch["data"][0], expected, 1e-6)
    assert (batch["label"][..., 9:, :] == 255).all() and batch["label"][
        ..., :9, :11
    ].max() == 1


def test_image_seg_data_zooms_image_and_mask_together(tmp_path):
    write_pairs(tmp_path, count=1)
    feed = feed_of(write_job(tmp_path, seg_data(1, "scale_factors: [1, 2]") + scorer()))
    batches = map(feed.batch, range(10))
    sizes = {(*one["data"].shape[2:], *one["label"].shape[2:]) for one in batches}
    assert sizes == {(9, 11, 9, 11), (18, 22, 18, 22)}


@pytest.mark.parametrize(("dialect", "weak"), [("hed", 0), ("rcf", 0.2)])
def test_labelmaps_follow_their_fork(tmp_path, dialect, weak):
    write_pairs(tmp_path, count=1, size=(1, 4))
    Image.fromarray(np.uint8([[0, 51, 153, 255]])).save(tmp_path / "masks/0.png")
    net = source("ImageLabelmapData", 'image_data_param { source: "list.txt" }')
    net += conv("edges", "data", 1, extra=FILLER)
    net += layer("SigmoidCrossEntropyLoss", "loss", "edges", "label")
    batch = feed_of(write_job(tmp_path, net), dialect=dialect).batch(0)
    assert batch["label"].ravel().tolist() == pytest.approx([0, weak, 1, 1])


@pytest.mark.parametrize("label", ["label", "bins"])
def test_a_skeletons_scales_are_never_rounded_to_two_classes(tmp_path, label):
    write_pairs(tmp_path, count=1)
    net = source("ImageLabelmapData", 'image_data_param { source: "list.txt" }')
    net += conv("scores", "data", 2, extra=FILLER)
    net += layer("Quantize", "bins", "label") * (label == "bins")
    net += layer("SoftmaxWithLoss", "loss", "scores", label)
    with pytest.raises(ConversionError, match="hold the labels themselves"):
        feed_of(write_job(tmp_path, net), dialect="deepskeleton")


@pytest.mark.parametrize("form", ["bytes", "floats", "encoded"])
def test_lmdb_records_with_a_mean_image(tmp_path, form):
    write_pairs(tmp_path, count=1)
    image = bgr(tmp_path / "images/0.png")
    size = {"channels": 3, "height": 9, "width": 11}
    datum = {
        "bytes": {"data": np.uint8(image).tobytes(), **size},
        "floats": {"float_data": image.ravel(), **size},
        "encoded": {"data": (tmp_path / "images/0.png").read_bytes(), "encoded": True},
    }[form]
    with (
        lmdb.open(str(tmp_path / "db")) as database,
        database.begin(write=True) as edit,
    ):
        edit.put(b"0", message_class("Datum")(label=3, **datum).SerializeToString())
    mean = message_class("BlobProto")(num=1, data=image.ravel() - 2, **size)
    (tmp_path / "mean.binaryproto").write_bytes(mean.SerializeToString())
    fields = (
        'transform_param { mean_file: "mean.binaryproto" crop_size: 4 mirror: true } '
        'data_param { source: "db" backend: LMDB batch_size: 2 }'
    )
    solver = write_job(tmp_path, source("Data", fields) + CLASSIFIER)
    for feed in (feed_of(solver), feed_of(solver)):
        assert np.array_equal(feed.batch(0)["data"], np.full((2, 3, 4, 4), 2))
        assert feed.batch(0)["label"].tolist() == [3, 3]


def test_hdf5_rows_run_on_across_files(tmp_path):
    for name, rows in (("a.h5", [0, 1]), ("b.h5", [2, 3, 4])):
        with h5py.File(tmp_path / name, "w") as file:
            file["data"], file["label"] = np.outer(rows, [1, 10]), rows
    (tmp_path / "files.txt").write_text("a.h5\nb.h5\n")
    fields = 'hdf5_data_param { source: "files.txt" batch_size: 3 }'
    solver = write_job(tmp_path, source("HDF5Data", fields) + CLASSIFIER)
    batch = feed_of(solver).batch(1)
    assert batch["label"].tolist() == [3, 4, 0]
    assert batch["data"].tolist() == [[3, 30], [4, 40], [0, 0]]
    (tmp_path / "b.h5").write_text("not HDF5")
    with pytest.raises(ConversionError, match="b.h5 to be an HDF5 file"):
        feed_of(solver)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (seg_data(transform="rand_rotate: 10"), "sets 'rand_rotate', which `train`"),
        (seg_data(transform="mean_value: 1"), "the mean is 2x1x1"),
        (seg_data(batch=0), "batch_size of 1 or more"),
        (source("Data", 'data_param { source: "db" batch_size: 1 }'), "LevelDB"),
        (declare("data", 1, 3, 4, 4) + declare("label", 1, 1, 4, 4), "--images"),
    ],
)
def test_data_that_cannot_be_read_as_caffe_would(tmp_path, data, message):
    write_pairs(tmp_path)
    with pytest.raises(ConversionError, match=message):
        feed_of(write_job(tmp_path, data + scorer()))


def folders(tmp_path, net=None, **settings):
    net = net or declare("data", 5, 3, 9, 11) + conv("scores", "data", 2)
    net += layer("Softmax", "prob", "scores") * ("Loss" not in net)
    paths = {"images": tmp_path / "images", "masks": tmp_path / "masks"}
    return feed_of(write_job(tmp_path, net), **{"mean": [0], **paths, **settings})


@pytest.mark.parametrize("foreground", [1, 255])
def test_folders_take_masks_of_either_range(tmp_path, foreground):
    write_pairs(tmp_path, foreground=foreground)
    batch = folders(tmp_path, mirror=True).batch(0)
    assert batch["label"].equal((batch["data"][:, 2:] > 127).float())


def test_255_beside_1_means_ignore_in_every_mask(tmp_path):
    write_pairs(tmp_path, count=2, size=(1, 3))
    for at, row in enumerate([[0, 1, 255], [0, 0, 255]]):
        Image.fromarray(np.uint8([row])).save(tmp_path / f"masks/{at}.png")
    net = declare("data", 2, 3, 1, 3) + conv("scores", "data", 2)
    assert folders(tmp_path, net).batch(0)["label"][..., 2].ravel().tolist() == [
        255,
        255,
    ]


def test_folders_are_resized_to_the_nets_input_and_its_logits(tmp_path):
    write_pairs(tmp_path)
    net = declare("data", 1, 3, 8, 6) + conv("scores", "data", 4, extra="stride: 2")
    batch = folders(tmp_path, net, batch_size=2).batch(0)
    assert (batch["data"].shape, batch["label"].shape) == ((2, 3, 8, 6), (2, 1, 4, 3))
    assert batch["label"].unique().tolist() == [0, 1]


def test_folders_replace_a_data_layer_and_keep_its_transform(tmp_path):
    write_pairs(tmp_path)
    net = seg_data(transform="crop_size: 5", source='source: "/gone.txt"') + scorer()
    batch = folders(tmp_path, net, mean=None).batch(0)
    assert batch["data"].shape == (2, 3, 5, 5)
    assert batch["label"].equal((batch["data"][:, 2:] >= 0).float())


def test_a_image_without_its_mask_is_named(tmp_path):
    write_pairs(tmp_path)
    (tmp_path / "masks/2.png").unlink()
    with pytest.raises(ConversionError, match="none for '2'"):
        folders(tmp_path)
