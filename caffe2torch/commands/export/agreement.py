"""Whether an exported model computes what the model does."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from caffe2torch.commands.export.axes import Inputs
from caffe2torch.commands.verify.compare.difference import gaps, magnitude
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array

TOLERANCE = 1e-4  # of an output's largest magnitude
SHAKE = 1e-5  # of an input's; some ten times what a deep net's rounding comes to

Outputs = Mapping[str, Array]


def fresh(model: nn.Module) -> nn.Module:
    """A copy with a state of its own, and the same parameters."""
    return copy.deepcopy(model, {id(p): p for p in model.parameters()})


@dataclass(frozen=True)
class Original:
    """The model in torch. Each run starts afresh, since an ONNX file has no state."""

    model: nn.Module
    output_names: list[str]
    row_outputs: Collection[str]  # whose rows are detections, in an order ties decide

    def __call__(self, inputs: Inputs) -> Outputs:
        with torch.no_grad(), torch.random.fork_rng([]):
            before = torch.get_rng_state()
            result = fresh(self.model)(*map(torch.tensor, inputs.values()))
            if not torch.equal(before, torch.get_rng_state()):
                raise ConversionError(
                    "The model draws random numbers in eval mode, so no export of it "
                    "can be checked. Remove that layer, such as a sampling dropout."
                )
        if not isinstance(result, Mapping):
            parts = result if isinstance(result, tuple | list) else [result]
            spare = (f"output{at}" for at in range(len(self.output_names), len(parts)))
            result = dict(zip([*self.output_names, *spare], parts, strict=False))
        return {name: x.numpy() for name, x in result.items()}

    def attempt(self, inputs: Inputs) -> Outputs | None:
        """None if the model does not take these inputs."""
        try:
            return self(inputs)
        except Exception:  # noqa: BLE001, for it is the user's code
            return None

    def objection(self, inputs: Inputs, expected: Outputs, found: Outputs) -> str:
        """How `found` differs by more than rounding explains, or nothing.

        Rounding can tip a tie, as in an ArgMax or among boxes. So an output may differ
        on average as much as the model's own does when its inputs are barely shaken.
        """
        shaken: list[Outputs] = []
        for name, wanted in expected.items():
            errors = self._errors(name, wanted, found[name])
            if errors.max(initial=0) <= TOLERANCE:
                continue
            if np.isfinite(errors).all():
                shaken = shaken or list(
                    filter(None, map(self.attempt, _shaken(inputs)))
                )
                own = (self._errors(name, wanted, other[name]) for other in shaken)
                if any(errors.mean() <= 2 * x.mean() < math.inf for x in own):
                    continue
            if wanted.shape != found[name].shape:
                shapes = dimensions(found[name].shape), dimensions(wanted.shape)
                return f"{name!r} is {shapes[0]}, not {shapes[1]}"
            return f"{name!r} is off by {errors.max():.1e} of its largest value"
        return ""

    def _errors(self, name: str, expected: Array, found: Array) -> Array:
        expected, found = (np.asarray(x, np.float32) for x in (expected, found))
        if expected.shape == found.shape:
            errors = gaps(expected, found) / magnitude(expected)
            if name not in self.row_outputs or errors.max(initial=0) <= TOLERANCE:
                return errors
        elif name not in self.row_outputs or not (expected.size and found.size):
            return np.array([math.inf])
        a, b = (torch.tensor(x).flatten(0, -2) for x in (expected, found))
        apart = torch.cdist(a, b, math.inf)
        nearest: Array = torch.cat([apart.amin(0), apart.amin(1)]).numpy()
        return np.minimum(nearest / magnitude(expected), 1)


def _shaken(inputs: Inputs) -> list[Inputs]:
    """Each shake goes both ways, so that one of the two tips any given tie."""
    random, result = np.random.RandomState(0), []
    for _ in range(2):
        # Whole numbers are labels or indices, which must stay what they are.
        shakes = {
            name: SHAKE * magnitude(x) * random.uniform(-1, 1, x.shape) * (x % 1 != 0)
            for name, x in inputs.items()
        }
        for sign in (1, -1):
            moved = ((name, x + sign * shakes[name]) for name, x in inputs.items())
            result.append({name: np.asarray(x, np.float32) for name, x in moved})
    return list(result)
