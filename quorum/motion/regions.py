"""From the votes of superpixels to regions that move, with help from the keyframes' field and stability."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from quorum.field.store import Field
from quorum.geometry.view import DepthView
from quorum.mapping import naming
from quorum.mapping.odds import CodeOdds
from quorum.models import Encoder
from quorum.motion.backdrop import TRUSTED, Backdrop
from quorum.motion.interim import encode, uncoded
from quorum.motion.lattice import OFFSETS, carry, cut, link, neighbours, smooth
from quorum.motion.probes import CHANNELS, INSTABILITY, MOVABILITY, TOKEN, TRUST, UNMAPPED, Probe, Probes
from quorum.motion.superpixels import Array

COUPLING = 3.0
COLOUR = 10.0  # the difference between neighbours that quarters their coupling
KIN = 0.02  # the coupling of neighbours that differ in colour but are alike in the field
STRANGER = 4.0  # what each unit of cosine distance takes off the log of the coupling
DEPTH_STEP = 0.2  # the relative difference of sensed disparity that halves it
FADING = 0.96  # what remains of a keyframe's word in the next probe
FADED = 1e-3  # less is dropped, before it becomes a denormal number, which is slow
NEIGHBOUR = 0.5  # the weight of the votes of the probes before and after
EAGER = 1.5  # a vote for moving counts more than one against: slow motion gets few
UNSTABLE = 2.0  # and this much more where the keyframes' consensus found instability
HEARSAY = 0.05  # the vote that instability alone casts
PRIOR = 0.04  # the vote against that every superpixel starts with


def find_moving(probes: Probes, backdrop: Backdrop, field: Field | None, encoder: Encoder | None) -> None:
    """Link the probes, and set how surely each superpixel belongs to something that moves."""
    views = {view.frame: view for view in backdrop.views}
    odds = CodeOdds(field.decoder(), field.language_model) if field is not None and field.version else None
    extra = uncoded(probes, views) if odds is not None and encoder is not None else set()
    for run in probes.runs:
        for index in run:
            probe, before, after = _with_neighbours(probes, index, run)
            _join(probes.shape, probe, before, after, (index - 1 in run, index + 1 in run))
            if (view := views.get(probes.frames[index])) is None:
                probe["carried"] = _onward(probe, 0, before["carried"])
                if index in extra and field is not None and odds is not None and encoder is not None:
                    probe["carried"][:, UNMAPPED] += (1 - probe["carried"][:, TRUST]) / 2  # which is not known
                    probe["carried"][:, TRUST] = 1
                    codes = encode(backdrop.footage.images[probes.frames[index]], encoder, field)
                    _read_codes(probes.shape, probe, codes.cpu(), odds)
            else:
                _read(probes.shape, probe, view)
                if field is not None and odds is not None and view.frame in field:
                    _read_codes(probes.shape, probe, field.codes(view.frame).cpu(), odds)
        later = np.zeros_like(probe["carried"])
        for index in reversed(run):
            probe, before, after = _with_neighbours(probes, index, run)
            if probes.frames[index] in views or index in extra:
                later = probe["carried"]
            else:
                later = _onward(probe, 1, later)
                probe["carried"] += later
                probe["carried"] /= probe["carried"][:, [TRUST]].clip(1)
            _judge(probes.shape, probe, before, after)


def _with_neighbours(probes: Probes, index: int, run: range) -> tuple[Probe, Probe, Probe]:
    """Return a probe and those before and after it. At the end of a run it is its own neighbour."""
    return probes[index], probes[max(index - 1, run[0])], probes[min(index + 1, run[-1])]


def _join(shape: tuple[int, int], probe: Probe, before: Probe, after: Probe, real: tuple[bool, bool]) -> None:
    """Fill in the flow of blank superpixels, and link them to the probes on either side."""
    other, exists = neighbours(shape)
    unlike = probe["colour"][other] - probe["colour"]
    probe["weights"] = exists / (1 + np.einsum("knc,knc->kn", unlike, unlike) / COLOUR**2) ** 2
    mass = 10 * probe["matched"] + 1e-3
    probe["own"] = smooth(shape, probe["weights"], mass, mass[:, None] * probe["own"])
    flow = probe["static"] + probe["own"]
    for side, target in enumerate((before, after)):
        landing = probe["centre"] + flow[:, 2 * side : 2 * side + 2]
        probe["link"][side], strength = link(shape, landing, probe["colour"], target["centre"], target["colour"])
        probe["strength"][side] = real[side] * strength


def _onward(probe: Probe, side: int, carried: Array) -> Array:
    onward = FADING * carry(probe["link"][side], probe["strength"][side], carried)
    return onward * (onward[:, [TRUST]] > FADED)


def _at_centres(grid: Array, shape: tuple[int, int], centres: Array) -> Array:
    """Return a grid (h, w, c) that covers the picture at places (n, 2) given in tiles."""
    position = centres * np.array([grid.shape[1] / shape[1], grid.shape[0] / shape[0]], np.float32) - 0.5
    return cv2.remap(grid, position[:, None], None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)[:, 0]


def _read(shape: tuple[int, int], probe: Probe, view: DepthView) -> None:
    carried = probe["carried"]
    carried[:, TRUST] = 1
    carried[:, INSTABILITY] = (1.5 - 2 * _at_centres(view.stability.float().numpy(), shape, probe["centre"])).clip(0, 1)
    # A thing for which no one depth suited all views. Without parallax that says nothing, and a sensor
    # measures movers too.
    unmapped = (view.confidence < TRUSTED).float() if view.confidence.any() else view.confidence + 0.5
    carried[:, UNMAPPED] = np.maximum(_at_centres(unmapped.numpy(), shape, probe["centre"]), probe["sensed"])


def _read_codes(shape: tuple[int, int], probe: Probe, codes: Tensor, odds: CodeOdds) -> None:
    planes = torch.cat(
        [odds(codes) @ naming.MOVABILITY[:, None], functional.normalize(codes[..., :CHANNELS], dim=-1)], -1
    )
    probe["carried"][:, MOVABILITY : MOVABILITY + planes.shape[2]] = _at_centres(planes.numpy(), shape, probe["centre"])


def _judge(shape: tuple[int, int], probe: Probe, before: Probe, after: Probe) -> None:
    other, exists = neighbours(shape)
    tokens = probe["carried"][:, TOKEN]
    length = np.sqrt(np.einsum("nc,nc->n", tokens, tokens))
    known = length[other] * length
    cosine = np.einsum("knc,nc->kn", tokens[other], tokens) / (known + 1e-6)
    known = np.sqrt(known)
    kinship = np.exp(-STRANGER * known * (1 - cosine).clip(0))
    disparity = probe["disparity"].clip(1e-9)
    step = np.log(disparity[other] / disparity) * (probe["sensed"][other] * probe["sensed"]) / DEPTH_STEP
    probe["kinship"] = kinship = exists * kinship / (1 + step**2)
    reach = 1 / np.square(OFFSETS).sum(1, keepdims=True)
    probe["weights"] = COUPLING * reach * (probe["weights"] * (1 + kinship) / 2 + KIN * known * kinship)

    votes = probe["votes"].T.copy()
    for side, target in enumerate((before, after)):
        votes += NEIGHBOUR * carry(probe["link"][side], probe["strength"][side], target["votes"].T)
    unstable = probe["carried"][:, INSTABILITY]
    ayes = votes[:, 0] * (EAGER + UNSTABLE * unstable) + HEARSAY * unstable
    noes = votes[:, 1] * (1 - 0.5 * unstable) + PRIOR
    size = probe["area"].clip(0.05, 1)
    probe["moving"] = cut(shape, probe["weights"], size * (ayes + noes), size * ayes)
