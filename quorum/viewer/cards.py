"""Objects in the page: a list to choose from, and the card of the chosen one."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import viser

from quorum.geometry.view import EARLIER_VISIT
from quorum.mapping import Hit, Map, MapObject
from quorum.pipeline.drawing import fitted, resized, stroke
from quorum.pipeline.palette import INK, MOTION
from quorum.pipeline.result import Run
from quorum.pipeline.things import image_tag, lengths, motion_tag, plain, table, thumbnail
from quorum.viewer.stage import LABELS, Stage, joined

THUMBNAIL_SIDE, BEST_VIEW_SIZE = 80, (400, 300)
NONE_CHOSEN = "Click an object in the map or in a list."


def note(*lines: object) -> str:
    """Return HTML for lines of plain text."""
    return f'<div class="q q-note">{"<br>".join(map(plain, lines))}</div>' if lines else ""


class Listing:
    """A few lines of text, then objects that can be clicked."""

    def __init__(self, gui: viser.GuiApi, choose: Callable[[int], None]) -> None:
        self._choose, self._head = choose, gui.add_html("")
        # HTML cannot call back, so the style sheet lays each button, unseen, over its row.
        self._rows = [(gui.add_html("", visible=False), gui.add_button("", visible=False)) for _ in range(LABELS)]
        self._ids: list[int] = []
        for index, (_, button) in enumerate(self._rows):
            button.on_click(partial(self._clicked, index))

    def say(self, *lines: object) -> None:
        """Show text and no objects."""
        self._head.content = note(*lines)
        self._keep([])

    def show(self, world: Map, hits: Sequence[Hit], lines: Sequence[str], remarks: Sequence[str] = ()) -> None:
        """Show text and the first objects, each with a remark if there are any."""
        for rank, (hit, (row, button)) in enumerate(zip(hits, self._rows, strict=False)):
            thing, remark = world.object(hit.id), f" · {plain(remarks[rank])}" if remarks else ""
            button.label = f"{rank + 1}. {hit.label}"
            row.content = (
                f'<div class="q q-row">{image_tag(thumbnail(world, thing, THUMBNAIL_SIDE))}'
                f"<div><b>{plain(button.label)}</b><small>{motion_tag(thing)}{remark}</small></div>"
                f'<em>{hit.score:.2f}<i style="width:{100 * hit.score:.0f}%"></i></em></div>'
            )
        self._keep([hit.id for hit in hits[:LABELS]])
        more = [f"The first {LABELS} of {len(hits)} are listed."] if len(hits) > LABELS else []
        self._head.content = note(*lines, *more)

    def _keep(self, ids: list[int]) -> None:
        self._ids = ids
        for index, (row, button) in enumerate(self._rows):
            row.visible = button.visible = index < len(ids)

    def _clicked(self, index: int, _: object) -> None:
        for chosen in self._ids[index : index + 1]:
            self._choose(chosen)


class Inspector:
    """One object's attributes and best view."""

    def __init__(self, gui: viser.GuiApi, stage: Stage) -> None:
        self._stage, self._card = stage, gui.add_html("")
        self._button = gui.add_button("Look from this view", icon=viser.Icon.EYE, visible=False)
        self._button.on_click(self._visit)
        self._chosen: tuple[Map, MapObject] | None = None

    def show(self, run: Run, thing: MapObject | None) -> None:
        """Show an object, or none."""
        self._chosen = (run.map, thing) if thing else None
        self._card.content = _card(run, thing) if thing else note(NONE_CHOSEN if run.map.objects else "No objects.")
        self._button.visible = thing is not None
        origin = thing.history[-1].origin if thing and thing.history else None
        if thing and origin:
            way = joined(np.array([origin.centre, thing.box.centre])), MOTION["movable_static"]
            self._stage.selected.draw([(thing.box, INK, ""), (origin, way[1], "was here")], [way])
        else:
            self._stage.selected.draw([(thing.box, INK, "")] if thing else [])

    def _visit(self, event: viser.GuiEvent[viser.GuiButtonHandle]) -> None:
        if event.client and (chosen := self._chosen):
            world, thing = chosen
            position = world.views.T_world_camera[thing.best_view.view, :3, 3].numpy()
            self._stage.look(event.client, position, np.array(thing.box.centre))


def _card(run: Run, thing: MapObject) -> str:
    world, view = run.map, run.map.views[thing.best_view.view]
    size = fitted((run.camera.width, run.camera.height), BEST_VIEW_SIZE)
    picture = resized(view.image.numpy(), size)
    left, top, right, bottom = thing.best_view.region
    outline = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)])
    stroke(picture, outline * size, MOTION[thing.motion])
    seen = thing.observed
    facts = {
        "Size": lengths(world, thing.box.size, " × "),
        "Centre": lengths(world, thing.box.centre, ", "),
        "Could move": f"{thing.movability:.0%} by its kind",
        "Did move": f"{seen.probability:.0%} after {seen.seconds:.1f} s in view" if seen.seconds else "not measured",
        "Best view": "an earlier visit" if view.frame == EARLIER_VISIT else f"frame {run.numbering[view.frame]}",
    }
    if thing.history:
        facts["Visits"] = ", ".join(change.status.replace("_", " ") for change in thing.history)
    return (
        f'<div class="q q-card"><h3>{plain(thing.label)} <small>#{plain(thing.id)}</small>'
        f"<span>{motion_tag(thing)} {thing.confidence:.2f}</span></h3>"
        f"{image_tag(picture, 'best view')}{table(facts)}</div>"
    )
