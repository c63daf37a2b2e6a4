"""MSRNet."""

from torch import Tensor, nn

from caffe2torch.runtime.layers.resizing import pixels_around


class InterpEven(nn.Module):
    """Bilinear resize in which pixel i reads from i * old size / new size.

    A map of odd height first loses a row and a column, and its result gains one each.
    """

    def __init__(
        self, zoom: int = 1, shrink: int = 1, size: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        self.zoom, self.shrink, self.size = zoom, shrink, size

    def forward(self, x: Tensor) -> Tensor:
        odd = x.shape[2] % 2
        x = x[..., :-1, :-1] if odd else x
        size = self.size or [n // self.shrink * self.zoom for n in x.shape[2:]]
        for axis, count in ((2, size[0] + odd), (3, size[1] + odd)):
            below, above, share = pixels_around(x, axis, count, x.shape[axis] / count)
            share = share.to(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = x.index_select(axis, below).lerp(x.index_select(axis, above), share)
        return x
