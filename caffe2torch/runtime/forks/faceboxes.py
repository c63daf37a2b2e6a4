"""FaceBoxes."""

from caffe2torch.runtime.forks.ssd import PriorBox


class DensePriorBox(PriorBox):
    """FaceBoxes' priors: squares are a pixel smaller, and sizes 32 and 64 are tiled."""

    @staticmethod
    def squares(side: float) -> list[tuple[float, float, float, float]]:
        shifts = (-16, -8, 0, 8) if side == 32 else (-16, 0) if side == 64 else (0,)
        return [(x, y, side - 1, side - 1) for y in shifts for x in shifts]
