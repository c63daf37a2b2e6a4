"""Images and masks, varied at random and then prepared as `run` prepares images."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from caffe2torch.commands.run.plan import Plan
from caffe2torch.commands.train.datasets import Samples
from caffe2torch.commands.train.image_lists import check_sizes
from caffe2torch.commands.train.labels import LabelUse
from caffe2torch.commands.train.mask_objective import IGNORED, IMAGE, MASK
from caffe2torch.commands.train.transforms import Draw, resized
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels, read_classes, read_image
from caffe2torch.formats.masks import VOID, MaskReader

_LEAST_CROP = 0.8  # of each side
_COLOUR_CHANGE = 0.2  # of the brightness and of the contrast, either way


class AugmentedPairs(Samples):
    def __init__(
        self,
        pairs: Sequence[tuple[Path, Path]],
        plan: Plan,
        batch_size: int,
        augment: Collection[str],
    ) -> None:
        super().__init__([IMAGE, MASK], batch_size, shuffle=True)
        self.pairs, self.plan, self.augment = pairs, plan, augment
        self.classes = max(plan.outputs[0].shape[1], 2)
        self.labels = {MASK: LabelUse(self.classes, (IGNORED,))}
        masks = [mask for _, mask in pairs]
        self.reader = None
        if plan.task == "map" or (self.classes == 2 and not plan.request.first_class):
            self.reader = MaskReader(masks, plan.request.foreground)

    def __len__(self) -> int:
        return len(self.pairs)

    def describe(self, index: int) -> str:
        return " with ".join(map(printable, self.pairs[index]))

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        image, mask = read_image(self.pairs[index][0]), self._mask(self.pairs[index][1])
        check_sizes(image.transpose(2, 0, 1), mask)
        image, mask = self._varied(image, mask, draw)
        steps, fit = self.plan.steps, self.plan.preprocessing.fit
        try:
            inputs = steps(image).numpy()
        except Exception as error:  # noqa: BLE001, for preprocess.py is the user's code
            raise ConversionError(f"`preprocess` raised {error!r}.") from None
        size = inputs.shape[2:]
        if fit not in ("pad", "letterbox", "windows"):
            return inputs[0], resized(mask, size, "nearest-exact")
        _, height, width = mask.shape
        mask = resized(mask, steps.scaled_size(height, width, 1), "nearest-exact")
        lacking = np.subtract((1, *size), mask.shape).clip(0)
        before = lacking // 2 * (fit == "letterbox")
        margins = np.stack([before, lacking - before], 1)
        mask = np.pad(mask, margins, constant_values=IGNORED)
        at = int(draw.window * len(inputs))
        rows, columns = steps.windows(*mask.shape[1:])[at]
        return inputs[at], mask[:, rows, columns]

    def _mask(self, path: Path) -> Array:
        if self.reader:
            mask = self.reader.read(path)
            labels = mask.foreground.view(np.int8)
            if mask.void is not None:
                labels[mask.void] = IGNORED
            return labels[None]
        numbers, first = read_classes(path)[None], self.plan.request.first_class
        is_void = (numbers == VOID) & (first + self.classes <= VOID)
        return np.where(is_void | (numbers < first), IGNORED, numbers - first)

    def _varied(self, image: Pixels, mask: Array, draw: Draw) -> tuple[Pixels, Array]:
        if "crop" in self.augment:
            zoom = _LEAST_CROP + (1 - _LEAST_CROP) * draw.zoom
            rows, columns = (
                slice(start := int(share * (n - kept + 1)), start + kept)
                for n, share in zip(mask.shape[1:], draw[:2], strict=True)
                for kept in [max(round(n * zoom), 1)]
            )
            image, mask = image[rows, columns], mask[:, rows, columns]
        if "colour" in self.augment:
            brightness, contrast = (
                1 + _COLOUR_CHANGE * (2 * x - 1)
                for x in (draw.brightness, draw.contrast)
            )
            # On a large photograph, `mean` and indexing take several times as long.
            mean = image.sum(0, np.uint32).sum(dtype=np.uint64) / image.size
            levels = np.arange(256) * contrast + mean * (1 - contrast)
            table = (levels * brightness).round().clip(0, 255).astype(np.uint8)
            changed = bytearray(image.tobytes()).translate(table.tobytes())
            image = np.frombuffer(changed, np.uint8).reshape(image.shape)
        if "mirror" in self.augment and draw.mirror < 0.5:
            image, mask = image[:, ::-1], mask[..., ::-1]
        return image, mask
