"""Reading a scene's class list and labelled points, as Replica's evaluations keep them."""

import json
from pathlib import Path

import numpy as np
import torch

from quorum.errors import QuorumError
from quorum.evaluation.semantic import NO_LABEL, LabelledCloud

CLASS_LIST = "info_semantic.json"
TRUTH_FILES = ("external_semseg_gt.pt", "semseg_gt.npz")


def truth_file(scene: Path) -> Path | None:
    """Return the file of a scene's labelled points, if it has one."""
    return next((scene / name for name in TRUTH_FILES if (scene / name).is_file()), None)


def read_truth(scene: Path) -> LabelledCloud:
    """Return a scene's labelled points. Ids that are negative, or not in the class list, are ignored."""
    classes, path = _read_classes(scene), truth_file(scene)
    if path is None:
        raise QuorumError(f"{scene} has neither {' nor '.join(TRUTH_FILES)}")
    try:
        stored = torch.load(path, "cpu", weights_only=True) if path.suffix == ".pt" else dict(np.load(path))
        points = torch.as_tensor(stored["semseg_gt_xyz"]).float()
        ids = torch.as_tensor(stored["semseg_gt_label"]).long().flatten()
    except Exception as error:  # each loader has many kinds of error for a damaged file
        raise QuorumError(f"{path} is damaged, or is not the arrays semseg_gt_xyz and semseg_gt_label") from error
    if not len(ids) or points.shape != (len(ids), 3) or not points.isfinite().all():
        raise QuorumError(f"{path} must hold one label for each of some finite points (n, 3)")
    names = tuple(dict.fromkeys(classes.values()))
    distinct, inverse = ids.unique(return_inverse=True)
    labels = [names.index(classes[i]) if i in classes else NO_LABEL for i in distinct.tolist()]
    return LabelledCloud(points, torch.tensor(labels)[inverse], names)


def _read_classes(scene: Path) -> dict[int, str]:
    """The list is in the scene's folder, or where RayFronts has it: room0's is in `../semantic_info/room_0`."""
    folder = scene.absolute()
    places = folder, folder.parent / "semantic_info" / f"{folder.name[:-1]}_{folder.name[-1:]}"
    path = next((place / CLASS_LIST for place in places if (place / CLASS_LIST).is_file()), None)
    if path is None:
        raise QuorumError(f"{scene} has no {CLASS_LIST}")
    try:
        classes = {int(entry["id"]): str(entry["name"]) for entry in json.loads(path.read_bytes())["classes"]}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise QuorumError(f'{path} must be JSON with a list "classes", each with an "id" and a "name"') from error
    if not (classes := {i: name for i, name in sorted(classes.items()) if i >= 0}):
        raise QuorumError(f"{path} lists no classes")
    return classes
