"""Refuses a comparison that is too large for memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from caffe2torch.commands.devices import is_out_of_memory
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.errors import ConversionError, dimensions

MOST_VALUES = 1 << 28  # in a blob, of which about ten copies are held at once
_REMEDY = "Check the net at a smaller size, with --input-shape."


def check_sizes(wiring: Wiring) -> None:
    for blob in wiring.makers:
        if math.prod(shape := wiring.shapes[blob]) > MOST_VALUES:
            raise ConversionError(
                f"{blob.name!r} is {dimensions(shape)}, past the limit of "
                f"{MOST_VALUES:,} values in a blob that is compared. {_REMEDY}"
            )


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise ConversionError(f"The comparison ran out of memory. {_REMEDY}") from None
