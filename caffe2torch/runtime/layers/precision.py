"""What half precision cannot do."""

import torch
from torch import Tensor


def widened(x: Tensor) -> Tensor:
    """In float32 at least. In half precision, the square of 256 is infinite."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
