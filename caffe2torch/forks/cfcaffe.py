"""CF-Caffe, of RADF and SAC-Net. Its InterpAdvance is beside PSPNet's Interp."""

from caffe2torch.plugin import layer_type

layer_type(
    *("RAT", "EltwiseAdv", "GroupNorm"),
    refusal="its fork runs it only in CUDA, so there are no values to hold a port to",
)
