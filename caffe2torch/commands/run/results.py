"""What is written and said about one image, for each kind of net."""

import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from caffe2torch.commands.evaluate.classes import tally_classes
from caffe2torch.commands.evaluate.scores import Tally, check_size
from caffe2torch.commands.run import drawing, maps
from caffe2torch.commands.run.engine import Blobs
from caffe2torch.commands.run.files import ARRAYS, IMAGE, JSON, OVERLAY, ImageJob
from caffe2torch.commands.run.plan import Plan
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.images import Pixels, read_classes
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.writing import OwnFiles

TOP = 5
WORTH_DRAWING = 0.5


class Prediction(NamedTuple):
    job: ImageJob
    pixels: Pixels
    scales: Sequence[Tensor]  # what the net found at each of --scales
    blobs: Blobs  # its outputs as they came, for --raw


@dataclass
class Outcome:
    text: str = ""
    error: str = ""
    tally: Tally = field(default_factory=dict)


@dataclass(frozen=True)
class Writer:
    plan: Plan
    files: OwnFiles | None  # without it, results are only printed or scored
    masks: MaskReader | None = None  # of the jobs' masks

    def finish(self, found: Prediction) -> Outcome:
        if not all(x.sum().isfinite() for x in found.scales):
            raise ConversionError(
                f"The net's output for {found.job.image} is not finite. Check the "
                "preprocessing, and the model with `caffe2torch verify`."
            )
        writers = {
            "map": self._map,
            "classes": self._classes,
            "scores": self._scores,
            "image": self._picture,
            "raw": self._raw,
            "boxes": self._boxes,
        }
        return writers[self.plan.task](found)

    def _map(self, found: Prediction) -> Outcome:
        plan, (height, width, _) = self.plan, found.pixels.shape
        planes = maps.grayscale_maps(
            found.scales, (height, width), plan.preprocessing, plan.steps
        )
        grayscale = (planes.amax(0) * 255).round().byte().cpu().numpy()
        saved = 255 - grayscale if plan.preprocessing.inverted else grayscale
        self._image(found, IMAGE, Image.fromarray(saved))
        if plan.request.overlay:
            self._image(found, OVERLAY, drawing.with_map(found.pixels, grayscale))
        self._arrays(found, planes.squeeze(0))
        if not ((path := self._mask(found.job)) and self.masks):
            return Outcome()
        # SciPy is slow to import, and only scoring needs it.
        from caffe2torch.commands.evaluate.saliency import Truth, tally_map

        mask = self.masks.read(path)
        check_size(path, mask.levels, "its image", grayscale)
        return Outcome(tally=tally_map(grayscale, Truth(mask)))

    def _classes(self, found: Prediction) -> Outcome:
        plan, (height, width, _) = self.plan, found.pixels.shape
        kind, first = plan.outputs[0].kind, plan.request.first_class
        count = len(found.scales[0])
        if kind is OutputKind.CLASS_NUMBERS:
            count = plan.outputs[0].classes or 0
            winners = maps.class_numbers(found.scales[0], (height, width))
            self._arrays(found, winners)
        else:
            planes = maps.class_planes(
                found.scales, (height, width), plan.steps, plan.preprocessing.mirror
            )
            if plan.request.raw:
                kept = list(planes)
                self._arrays(found, torch.cat(kept))
                planes = iter(kept)
            winners = maps.likeliest(planes)
        classes = winners.cpu().numpy() + first
        self._image(found, IMAGE, drawing.class_image(classes, first + count))
        if plan.request.overlay:
            self._image(found, OVERLAY, drawing.with_classes(found.pixels, classes))
        if not (mask := self._mask(found.job)):
            return Outcome()
        from_zero = self.masks if not first else None
        truth = from_zero.read_classes(mask, count) if from_zero else read_classes(mask)
        check_size(mask, truth, "its image", classes)
        return Outcome(tally=tally_classes(classes, truth, mask, first, count))

    def _picture(self, found: Prediction) -> Outcome:
        planes = maps.restored(found.scales[0], self.plan.preprocessing)
        pixels = planes.round().clamp(0, 255).byte().permute(1, 2, 0).squeeze(2)
        self._image(found, IMAGE, Image.fromarray(pixels.cpu().numpy()))
        self._arrays(found, planes)
        return Outcome()

    def _raw(self, found: Prediction) -> Outcome:
        self._arrays(found, None)
        return Outcome()

    def _scores(self, found: Prediction) -> Outcome:
        values = found.scales[0].flatten()
        if len(values) != len(found.scales[0]):
            raise ConversionError(
                f"For {found.job.image} the net gives a map of scores, not one for "
                "each class. Leave out --size, or pass --as classes."
            )
        order = values.argsort(descending=True, stable=True)[:TOP].tolist()
        top = [self._entry(index, values[index].item()) for index in order]
        self._json(found, top=top)
        self._arrays(found, values)
        rows = (f"  {e['score']:.4f}  {e['class']} {e.get('label', '')}" for e in top)
        lines = [found.job.image, *map(str.rstrip, rows)]
        return Outcome("\n".join(map(printable, lines)))

    def _boxes(self, found: Prediction) -> Outcome:
        least, (height, width, _) = self.plan.request.min_score, found.pixels.shape
        rows = found.scales[0].reshape(-1, 7).cpu()
        rows = rows[(rows[:, 1] >= 0) & (rows[:, 2] >= (least or -torch.inf))]
        rows = rows[rows[:, 2].argsort(descending=True, stable=True)]
        corners = rows[:, 3:].double() * torch.tensor([width, height] * 2)
        boxes = [
            {**self._entry(int(label), score), "box": [round(x, 2) for x in box]}
            for (label, score), box in zip(
                rows[:, 1:3].tolist(), corners.tolist(), strict=True
            )
        ]
        self._json(found, width=width, height=height, boxes=boxes)
        if self.plan.request.overlay:
            drawn = (
                b for b in boxes if least is not None or b["score"] >= WORTH_DRAWING
            )
            self._image(found, OVERLAY, drawing.with_boxes(found.pixels, drawn))
        self._arrays(found, rows)
        return Outcome()

    def _entry(self, index: int, score: float) -> dict[str, Any]:
        labels = self.plan.labels
        named = {"label": labels[index]} if index in labels else {}
        number = index + self.plan.request.first_class
        return {"class": number, **named, "score": float(f"{score:.6g}")}

    def _mask(self, job: ImageJob) -> Path | None:
        if self.plan.request.masks and not job.mask:
            raise ConversionError(
                f"{self.plan.request.masks} has no mask for {job.image}, so it is "
                "not scored. Add one with the same stem."
            )
        return job.mask

    def _image(self, found: Prediction, suffix: str, image: Image.Image) -> None:
        if self.files:
            buffer = io.BytesIO()
            if suffix == OVERLAY:
                image.save(buffer, "JPEG", quality=92, subsampling=0)
            else:  # on maps, this is several times as fast as the default
                image.save(buffer, "PNG", compress_type=zlib.Z_RLE)
            self.files.write(found.job.stem + suffix, buffer.getvalue())

    def _json(self, found: Prediction, **content: object) -> None:
        if self.files:
            text = json.dumps({"image": str(found.job.image), **content}, indent=1)
            self.files.write(found.job.stem + JSON, text.encode() + b"\n")

    def _arrays(self, found: Prediction, result: Tensor | None) -> None:
        if self.files and self.plan.request.raw:
            tensors = {f"blob/{name}": blob for name, blob in found.blobs.items()}
            tensors.update({} if result is None else {"result": result})
            arrays: dict[str, Any] = {k: x.cpu().numpy() for k, x in tensors.items()}
            with self.files.staged(found.job.stem + ARRAYS) as path:
                np.savez(path, **arrays)
