"""Cut a problem into runs of edges, so that autograd never holds more than one run's graph."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from quorum.ba.linear import IndexSum
from quorum.ba.problem import Problem, State

# A CPU wants a run's planes to stay in its cache; a GPU wants few launches.
PIECE_CELLS = {"cpu": 96 * 1024, "cuda": 2048 * 1024}
PER_EDGE = ("matches", "information", "weight", "alpha", "embedding.corners")

Inputs = dict[str, Tensor]  # tensors of a state and a problem, by the name of their field


def inputs(problem: Problem, state: State) -> Inputs:
    """Return every floating-point tensor, with names such as `poses` and `embedding.corners`."""
    fields = vars(state) | vars(problem)
    for name, value in vars(problem).items():
        if hasattr(value, "_asdict"):
            fields |= {f"{name}.{key}": part for key, part in value._asdict().items()}
    return {name: value for name, value in fields.items() if isinstance(value, Tensor) and value.is_floating_point()}


def with_inputs(problem: Problem, state: State, values: Inputs) -> tuple[Problem, State]:
    """Return both with some of their `inputs` replaced."""
    fields = vars(state) | vars(problem)
    for name, value in values.items():
        outer, _, inner = name.partition(".")
        fields[outer] = fields[outer]._replace(**{inner: value}) if inner else value
    return Problem(**{key: fields[key] for key in vars(problem)}), State(**{key: fields[key] for key in vars(state)})


def mapped(problem: Problem, state: State, function: Callable[[Tensor], Tensor]) -> tuple[Problem, State]:
    """Return both with `function` applied to all of their `inputs`."""
    return with_inputs(problem, state, {name: function(value) for name, value in inputs(problem, state).items()})


def runs(edges: int, size: int, device: torch.device) -> list[slice]:
    """Split edges of `size` cells into runs of nearly equal length."""
    count = min(edges, -(-edges * size // PIECE_CELLS[device.type]))
    return [slice(edges * n // count, edges * (n + 1) // count) for n in range(count)]


def _rows(problem: Problem, run: slice) -> dict[str, Tensor | slice]:
    """Return which rows of each input a run reads. It reads all of the others."""
    source = problem.source[run]
    frames = torch.cat([source, problem.target[run]])
    return {"poses": frames, "velocities": frames, "disparity": source, **dict.fromkeys(PER_EDGE, run)}


def pieces(problem: Problem, state: State) -> Iterator[tuple[slice, Problem, State]]:
    """Yield runs of edges as problems without priors, in which each edge has a source and a target of its own.

    `weight` and `alpha` must be numbers or have one value per cell.
    """
    problem = replace(problem, disparity_prior=None, camera_prior=None, disparity_damping=None)
    whole = inputs(problem, state)
    for run in runs(len(problem.source), state.disparity[0].numel(), state.disparity.device):
        values = {name: whole[name][rows] for name, rows in _rows(problem, run).items() if name in whole}
        source, target = torch.arange(2 * (run.stop - run.start)).chunk(2)
        yield run, *with_inputs(replace(problem, source=source, target=target), state, values)


@torch.enable_grad()
def gradients(
    problem: Problem, state: State, names: Sequence[str], function: Callable[[slice, Problem, State], Tensor]
) -> list[Tensor]:
    """Return the gradient, in the named inputs, of the sum of a scalar `function` over all pieces."""
    whole = inputs(problem, state)
    totals = [torch.zeros(whole[name].shape, dtype=whole[name].dtype, device=whole[name].device) for name in names]
    for run, piece, there in pieces(problem, state) if names else ():
        own = inputs(piece, there)
        leaves = {name: own[name].detach().requires_grad_() for name in names}
        parts = torch.autograd.grad(
            function(run, *with_inputs(piece, there, leaves)), [*leaves.values()], allow_unused=True
        )
        for name, total, part in zip(names, totals, parts, strict=True):
            if part is not None:
                rows = _rows(problem, run).get(name)
                if isinstance(rows, Tensor):
                    part = IndexSum(rows.to(part.device), len(total))(part)
                total[rows if isinstance(rows, slice) else ...] += part
    return totals


class _Deferred(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: list[Tensor], pullback: Callable[[Tensor], list[Tensor]], *sources: Tensor) -> Tensor:
        ctx.pullback = pullback
        ctx.save_for_backward(*sources)
        return value[0].clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if one has been changed in place since
        return None, None, *ctx.pullback(gradient)


def deferred(value: Tensor, sources: Sequence[Tensor], pullback: Callable[[Tensor], list[Tensor]]) -> Tensor:
    """Return `value`, worked out without autograd, as a function of `sources` whose gradients `pullback` gives."""
    return _Deferred.apply([value], pullback, *sources)
