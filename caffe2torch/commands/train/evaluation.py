"""A test net, which shares the weights of the net in training."""

import torch
from torch import nn

from caffe2torch.commands.launch import Processes
from caffe2torch.commands.train.feed import Feed
from caffe2torch.commands.train.nets import FedNet
from caffe2torch.commands.train.parallel import totals
from caffe2torch.commands.train.reports import Figures, figures
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.errors import ConversionError, listing
from caffe2torch.model.loading import instantiate, instantiate_criterion
from caffe2torch.runtime.solver import loss_terms


class Evaluation:
    def __init__(
        self, net: FedNet, count: int, trained: Conversion, seed: int, workers: int
    ) -> None:
        conversion = net.conversion
        self.count, self.workers, self.feed = count, workers, Feed(net.datasets, seed)
        keys = {weight.slot: key for key, weight in trained.tree.weights.items()}
        own = conversion.tree.weights
        self.sources = {k: keys[w.slot] for k, w in own.items() if w.slot in keys}
        for key, source in self.sources.items():
            if own[key].array.shape != trained.tree.weights[source].array.shape:
                raise own[key].layer.error(
                    "has weights of another shape at test than in training. Make the "
                    "two nets agree."
                )
        learning = {own[key].layer for key in self.sources}
        lone = [layer.key for layer in conversion.initialized if layer not in learning]
        if lone and not trained.options.init_missing:
            raise ConversionError(
                f"The test net's {listing(lone)} have no weights, and are not trained. "
                "Pass --init-missing to take them from their fillers."
            )
        terms = conversion.require_criterion().graph.outputs
        self.shapes = {name: value.shape for name, value in terms.items()}
        self.model = instantiate(conversion)
        self.criterion = instantiate_criterion(conversion).eval()

    @torch.no_grad()
    def __call__(self, model: nn.Module, turn: int, processes: Processes) -> Figures:
        """Each term's mean over `count` batches. Each turn reads on from the last."""
        device, state = processes.device, model.state_dict()
        shared = {key: state[source] for key, source in self.sources.items()}
        self.model.to(device).load_state_dict(shared, strict=False)
        self.criterion.to(device)
        sums = {
            name: torch.zeros(shape, device=device)
            for name, shape in self.shapes.items()
        }
        numbers = range(turn * self.count, (turn + 1) * self.count)
        mine = numbers[processes.rank :: processes.count]
        for batch in self.feed.batches(mine, self.workers):
            for name, term in loss_terms(self.model, self.criterion, batch).items():
                sums[name] += term / self.count
        return figures(totals(sums, processes))
