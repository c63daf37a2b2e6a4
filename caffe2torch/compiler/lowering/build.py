"""From a net to its graph: check the types, infer the inputs' shapes, and lower."""

from caffe2torch.compiler.lowering.diagnosis import find_mismatch
from caffe2torch.compiler.lowering.driver import Lowering
from caffe2torch.compiler.lowering.shape_inference import infer_input_shapes
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.lowering.unknown import check_types
from caffe2torch.errors import ConversionError
from caffe2torch.net.layer import LayerError


def lower(sources: Sources) -> Lowering:
    """The finished run, unless the net's shapes show that it is for another dialect."""
    check_types(sources)
    shapes = infer_input_shapes(sources)
    lowering = Lowering(sources, shapes, fill=sources.options.init_missing)
    try:
        lowering.run(sources.needed)
    except LayerError as error:
        mismatch = find_mismatch(sources, shapes)
        if mismatch and mismatch[0] is error.layer:
            raise ConversionError(mismatch[1]) from error
        raise
    # A layer that was not asked for can show the meaning of those that were.
    is_partial = any(x.tops and x not in lowering.nodes for x in sources.net.layers)
    in_doubt = is_partial and not sources.options.dialect
    if in_doubt and (mismatch := find_mismatch(sources, shapes)):
        raise ConversionError(
            f"{mismatch[1]}\nThat also changes the outputs that you asked for. To "
            "keep stock Caffe's meaning, pass --dialect bvlc."
        )
    return lowering
