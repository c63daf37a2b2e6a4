"""OpenVINO's training fork."""

from caffe2torch.runtime.forks.ssd import PriorGrid


class PriorBoxClustered(PriorGrid):
    """One prior in each cell for each pair of width and height."""

    def __init__(
        self,
        widths: tuple[float, ...],
        heights: tuple[float, ...],
        variance: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
        step: tuple[float, float] | None = None,
        offset: float = 0.5,
        clip: bool = False,
        image_size: tuple[int, int] | None = None,
    ) -> None:
        boxes = [(0.0, 0.0, *size) for size in zip(widths, heights, strict=True)]
        super().__init__(boxes, variance, step, offset, clip, image_size)
