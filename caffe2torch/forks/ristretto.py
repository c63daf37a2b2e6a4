"""Ristretto, which simulates fixed-point and short floating-point arithmetic."""

from caffe2torch.plugin import layer_type

for _kind, _plain in (
    ("Convolution", "Convolution"),
    ("Deconvolution", "Deconvolution"),
    ("Fc", "InnerProduct"),
    ("LRN", "LRN"),
):
    layer_type(
        f"{_kind}Ristretto",
        refusal=f"it is a quantised {_plain}, and a plain one would not round",
    )
