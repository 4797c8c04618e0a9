"""Asking the map: what matches some words, and what to check next."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import viser

from quorum.attention import attend
from quorum.errors import QuorumError
from quorum.mapping import Hit, Map
from quorum.pipeline.drawing import Floats
from quorum.pipeline.overview import Room, frusta
from quorum.pipeline.palette import Colour
from quorum.viewer.cards import Listing
from quorum.viewer.colouring import heat_of
from quorum.viewer.stage import CAMERA_DEPTH, LABELS, Mark, Stage
from quorum.viewer.worker import Worker

FOUND: Colour = (255, 225, 90)
URGENT: Colour = (215, 140, 255)
BUDGET = 5
PAUSE = 0.25  # seconds without a keystroke before a text is taken
HINT = 'Name a thing, such as "office chair", or ask "what is moving".'
NO_FIELD = "This run has no field to search: run it again without --config geometry."


class Questions:
    """The tabs for queries and attention. Both use the text encoder, so one thread answers them."""

    def __init__(
        self,
        gui: viser.GuiApi,
        tabs: viser.GuiTabGroupHandle,
        stage: Stage,
        choose: Callable[[int], None],
        warm: Callable[[Map, Floats | None, bool], None],
    ) -> None:
        """`choose` takes a clicked object's id. `warm` takes a map's heat, and whether the question is a new one."""
        self._stage, self._warm, self.worker = stage, warm, Worker()
        with tabs.add_tab("Find", viser.Icon.SEARCH):
            self._text = gui.add_text("Query", "")
            self._results = Listing(gui, choose)
        with tabs.add_tab("Attention", viser.Icon.EYE):
            self._task = gui.add_text("Task", "", hint='Optional, such as "make coffee"')
            self._budget = gui.add_slider("Budget", 1, LABELS, 1, BUDGET, marks=())
            self._drawn = gui.add_checkbox("On the map", False)
            self._plan = Listing(gui, choose)
        self._shown: tuple[Map, Room] | None = None
        self._answered = ""
        # Not on Enter: viser's page drops a last keystroke that the form's own message follows too closely.
        self._text.on_update(lambda _: self.worker.post("find", partial(self._after_typing, "find", self._find)))
        self._task.on_update(lambda _: self.worker.post("attend", partial(self._after_typing, "attend", self._attend)))
        self._budget.on_update(lambda _: self.worker.post("attend", self._attend))
        self._drawn.on_update(lambda _: self.worker.post("attend", self._attend))

    def show(self, world: Map, room: Room) -> None:
        """Answer the standing questions for another map."""
        first = self._shown is None or self._shown[0].encoder != world.encoder
        self._shown = world, room
        self._text.disabled = self._task.disabled = not world.searchable
        self.worker.post("find", self._find)
        self.worker.post("attend", self._attend)
        if first and world.searchable:
            self.worker.post("load", partial(self._load_encoder, world))

    def _after_typing(self, name: str, job: Callable[[], None]) -> None:
        time.sleep(PAUSE)
        if not self.worker.outdated(name):
            job()

    def _load_encoder(self, world: Map) -> None:
        if self._answered:
            return
        self._results.say(HINT, "The text model is loading…")
        try:
            world.relevance("something to warm up with")
            self._results.say(HINT)
        except (QuorumError, OSError) as error:
            self._results.say(error)

    def _find(self) -> None:
        if self._shown is None:
            return
        world, question = self._shown[0], self._text.value.strip()
        try:
            answer = world.query(question) if question else None
        except (QuorumError, OSError) as error:
            answer = None
            self._results.say(error)
        if answer is not None:
            missing = [] if answer else [answer.note or f"Nothing in the map matches “{question}”."]
            self._results.show(world, answer, [f"Understood as: {answer.understood}", *missing])
        elif not question:
            self._results.say(HINT if world.searchable else NO_FIELD)
        self._stage.hits.draw(_marks(world, answer or [], FOUND))
        if not self.worker.outdated("find"):
            self._warm(world, heat_of(world, answer) if answer else None, question != self._answered)
            self._answered = question

    def _attend(self) -> None:
        if self._shown is None:
            return
        world, room = self._shown
        try:
            plan = attend(world, int(self._budget.value), self._task.value.strip() or None)
        except (QuorumError, OSError) as error:
            self._plan.say(error)
            self._stage.attention.draw([])
            return
        places = f"{len(plan.viewpoints)} viewpoint{'' if len(plan.viewpoints) == 1 else 's'}"
        words = (
            f"To check at the next visit, most urgent first, from {places}." if plan.objects else "Nothing to check."
        )
        self._plan.show(world, plan.objects, [words], [f"{why.rate:.2f} changes a visit" for why in plan.reasons])
        if self._drawn.value:
            poses = np.array([place.T_world_camera.numpy() for place in plan.viewpoints]).reshape(-1, 4, 4)
            cameras = frusta(poses, world.camera, CAMERA_DEPTH * room.radius)
            self._stage.attention.draw(_marks(world, plan.objects, URGENT), [(cameras, URGENT)])
        else:
            self._stage.attention.draw([])


def _marks(world: Map, hits: list[Hit], colour: Colour) -> list[Mark]:
    things = {thing.id: thing for thing in world.objects}
    return [(things[hit.id].box, colour, f"{rank}. {hit.label}") for rank, hit in enumerate(hits, 1)]
