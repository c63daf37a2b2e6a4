"""Clear messages for inputs that a net cannot take."""

from torch import Tensor, nn


class ExpectSize(nn.Module):
    """Stops a map of another size than the layers after it were built for."""

    def __init__(self, size: tuple[int, ...], input_size: tuple[int, ...]) -> None:
        super().__init__()
        self.size, self.input_size = size, input_size

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2:] != self.size:
            raise ValueError(
                f"This net fixes its input size near {self.input_size}: it needs a "
                f"{self.size} map here, not {tuple(x.shape[2:])}. Resize the input, "
                "or convert with --any-size to free a pooling pyramid."
            )
        return x


class FlattenTo(nn.Module):
    """Flattens a map, which must have the size that the next layer was built for."""

    def __init__(self, features: int, input_size: tuple[int, ...]) -> None:
        super().__init__()
        self.features, self.input_size = features, input_size

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(1)
        if x.shape[1] != self.features:
            raise ValueError(
                f"This net fixes its input size near {self.input_size}: it needs "
                f"{self.features} features here, not {x.shape[1]}. Resize the input."
            )
        return x


class ExpectInputSize(nn.Module):
    """Stops an input whose size the net's fixed maps would not fit."""

    def __init__(self, least: tuple[int, ...], most: tuple[int, ...]) -> None:
        super().__init__()
        self.least, self.most = least, most

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(self.least, x.shape[2:], self.most, strict=True)
        if not all(least <= side <= most for least, side, most in sides):
            raise ValueError(
                f"This net fixes its input size between {self.least} and {self.most}, "
                f"so it cannot take {tuple(x.shape[2:])}. Resize the input, or convert "
                "with --any-size to free a pooling pyramid."
            )
        return x
