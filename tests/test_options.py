"""The rules between options hold in Python as on the command line."""

import pytest

import caffe2torch
from support import DEMO


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"aux_from": "no_such_blob", "losses": {"iou": 1}}, "no blob 'no_such_blob'"),
        ({"losses": {"iou": 1}, "phase": "test"}, "--phase train"),
        ({"aux_from": "conv3_3", "outputs": ["prob"]}, "without --output"),
        ({"optimize": True, "phase": "train"}, "inference only"),
        ({"stages": "deploy"}, "stages takes a list"),
    ],
)
def test_no_option_is_ignored(tmp_path, options, cause):
    with pytest.raises(caffe2torch.ConversionError, match=cause):
        caffe2torch.convert(*DEMO, tmp_path / "out", **options)


def test_an_added_loss_makes_train_the_default_phase():
    assert caffe2torch.load(*DEMO, losses={"iou": 1}).training
