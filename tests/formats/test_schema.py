from caffe2torch.formats import schema
from support import ROOT, run_python


def test_descriptor_set_is_current(tmp_path):
    fresh = tmp_path / "schema.binpb"
    protoc = ("-m", "grpc_tools.protoc", "-Iproto", f"--descriptor_set_out={fresh}")
    run_python(*protoc, "caffe_schema.proto", cwd=ROOT)
    assert fresh.read_bytes() == schema.DESCRIPTOR_SET.read_bytes(), "run `make schema`"


def test_message_classes_have_caffes_defaults_and_numbers():
    layer = schema.message_class("LayerParameter")(name="a")
    assert layer.lrn_param.local_size == 5
    assert layer.SerializeToString() == b"\x0a\x01a"
