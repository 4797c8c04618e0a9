"""The viewer that users hold."""

import threading
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Self

import numpy as np
import viser

from quorum.mapping import Map
from quorum.mapping.objects import Box
from quorum.pipeline.drawing import Floats
from quorum.pipeline.overview import Room
from quorum.pipeline.palette import PATHS
from quorum.pipeline.result import Run
from quorum.pipeline.things import notable, plain
from quorum.viewer.cards import Inspector, note
from quorum.viewer.cloud import SLABS, Cloud, slab_of
from quorum.viewer.colouring import QUERY, RGB, STABILITY, Colouring, legend
from quorum.viewer.questions import Questions
from quorum.viewer.server import HOST, LocalServer
from quorum.viewer.stage import Stage
from quorum.viewer.timeline import Timeline
from quorum.viewer.worker import Worker

PORT, POINTS = 8080, 1_000_000
PANEL_WIDTH, SIDE_WIDTH = 320, 270
SLAB_PERCENT = 100 // SLABS


@dataclass
class Shown:
    """A run, and what is drawn of it."""

    run: Run
    cloud: Cloud
    colouring: Colouring


class Viewer:
    """Serves a page on this machine that shows one run at a time. A port that is taken gives way to a free one."""

    def __init__(self, port: int = PORT, title: str = "", points: int = POINTS) -> None:
        self._server, self._title, self._points = LocalServer(port), title, points
        self.port = self._server.get_port()
        self.url = f"http://{HOST}:{self.port}"
        self._lock, self._loader = threading.RLock(), Worker()
        self._shown: Shown | None = None
        self._cut_by_user = False
        self._stage = Stage(self._server)
        self._lay_out(self._server.gui)
        self._server.scene.on_click()(self._clicked)

    def show(self, run: Run, dense: bool = True, source: str | Path | None = None) -> None:
        """Start showing a run, and return at once. Of runs that come faster than they are drawn, the newest wins.

        Without `dense`, which suits live snapshots, only voxels are drawn and the input is not read for its pictures.
        `source` is where the input is now, if the run does not know.
        """
        self._loader.post("show", partial(self._load, run, dense, source))

    def move_camera(self, pose: Floats | None) -> None:
        """Draw the camera at T_world_camera (4, 4), or hide it for None. This is cheap enough for every frame."""
        self._stage.move_camera(pose)

    def wait(self) -> None:
        """Return once the latest run is drawn and the questions about it are answered."""
        self._loader.wait()
        self._questions.worker.wait()

    def close(self) -> None:
        """Stop serving."""
        for part in (self._loader, self._questions.worker, self._timeline):
            part.close()
        self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _lay_out(self, gui: viser.GuiApi) -> None:
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False, brand_color=PATHS[0])
        gui.set_panel_label("QUORUM")
        gui.main_panel.dock_right()
        gui.main_panel.set_width(PANEL_WIDTH)
        gui.add_html(files("quorum.viewer").joinpath("style.html").read_text(encoding="utf-8"))
        self._header = gui.add_html(note("Waiting for the map…"))
        self._mode: viser.GuiDropdownHandle[str] = gui.add_dropdown("Colour", [RGB])
        self._legend = gui.add_html("")
        tabs = gui.add_tab_group()
        self._questions = Questions(gui, tabs, self._stage, self._choose, self._warm)
        with tabs.add_tab("Display", viser.Icon.ADJUSTMENTS):
            self._height = gui.add_slider("Height %", SLAB_PERCENT, 100, SLAB_PERCENT, 100, hint="Cuts the top away")
            layers = {"Path": self._stage.path, "Keyframes": self._stage.keyframes, "Tracks": self._stage.tracks}
            for name, lines in layers.items():
                gui.add_checkbox(name, True).on_update(lines.toggle)
            self._about = gui.add_html("")
        side = gui.add_panel()
        with side.add_tab("Timeline and object"):
            self._timeline = Timeline(gui, self._stage)
            gui.add_divider()
            self._inspector = Inspector(gui, self._stage)
        side.dock_left()
        side.set_width(SIDE_WIDTH)
        self._mode.on_update(lambda event: self._recolour() if event.client else None)
        self._height.on_update(self._cut)

    def _load(self, run: Run, dense: bool, source: str | Path | None) -> None:
        room = Room.of(run)
        shown = Shown(run, Cloud.of(run.map, room), Colouring(run.map))
        with self._lock:
            self._shown = shown
            if not self._cut_by_user:
                slabs = int(slab_of(np.array(room.roof), room).clip(1, SLABS))
                self._height.value = SLAB_PERCENT * slabs  # type: ignore[misc]
            self._stage.draw_run(run, room)
            self._redraw(shown)
            self._inspector.show(run, None)
            self._about.content = note(f"Scale: {run.map.scale}", *(f"Warning: {text}" for text in run.report.warnings))
        self._timeline.show(run, not dense, source)
        self._questions.show(run.map, room)
        if dense and not self._loader.outdated("show"):  # takes seconds, so the voxels go first
            cloud = Cloud.of(run.map, room, self._points)
            with self._lock:
                shown.cloud = cloud
                self._redraw(shown)

    def _redraw(self, shown: Shown) -> None:
        self._explain(shown)  # first, since this map may lack the mode
        self._stage.draw_cloud(shown.cloud, shown.colouring.colours(self._mode.value, shown.cloud))
        report, world = shown.run.report, shown.run.map
        counts = {"frames": report.tracked, "objects": len(notable(world)), "points": len(shown.cloud.points)}
        counts |= {"warnings": len(report.warnings)} if report.warnings else {}
        cells = "".join(f"<span><b>{count:,}</b>{name}</span>" for name, count in counts.items())
        self._header.content = f'<div class="q q-head"><h3>{plain(self._title)}</h3>{cells}</div>'

    def _explain(self, shown: Shown) -> None:
        """Bring what goes with the mode up to date. A query stays on offer while a new map's heat is on its way."""
        waiting = self._mode.value == QUERY and shown.colouring.heat is None
        self._mode.options = shown.colouring.modes + [QUERY] * waiting
        self._stage.draw_unstable(*(shown.colouring.unstable if self._mode.value == STABILITY else ()))
        self._legend.content = legend(self._mode.value)

    def _recolour(self) -> None:
        with self._lock:
            if shown := self._shown:
                self._stage.paint(shown.cloud, shown.colouring.colours(self._mode.value, shown.cloud))
                self._explain(shown)
        self._server.flush()

    def _warm(self, world: Map, heat: Floats | None, new: bool) -> None:
        with self._lock:
            if self._shown is None or self._shown.run.map is not world:
                return
            self._shown.colouring.heat, before = heat, self._mode.value
            if heat is None and before == QUERY:
                self._mode.value = RGB  # type: ignore[misc]
            self._mode.options = self._shown.colouring.modes
            if heat is not None and new:
                self._mode.value = QUERY  # type: ignore[misc]
            if QUERY in (before, self._mode.value):
                self._recolour()

    def _cut(self, event: viser.GuiEvent[viser.GuiSliderHandle[int]]) -> None:
        with self._lock:
            self._cut_by_user |= event.client is not None
            self._stage.cut(self._height.value // SLAB_PERCENT)

    def _choose(self, number: int) -> None:
        with self._lock:
            if shown := self._shown:
                self._inspector.show(shown.run, next((t for t in shown.run.map.objects if t.id == number), None))

    def _clicked(self, event: viser.SceneClickEvent) -> None:
        if (shown := self._shown) is None:
            return
        origin, direction = np.array(event.ray_origin), np.array(event.ray_direction)
        direction /= np.linalg.norm(direction)
        met = [(_entry(thing.box, origin, direction), thing.id) for thing in self._timeline.movers]  # have no points
        if point := shown.cloud.pick(origin, direction, self._height.value // SLAB_PERCENT):
            met.append((point[0], int(shown.run.map.members[point[1]])))
        self._choose(min([(np.inf, 0), *met])[1])


def _entry(box: Box, origin: Floats, direction: Floats) -> float:
    """Return how far along a ray it enters a box; infinity if it does not."""
    axes = np.array(box.axes)
    faces = np.outer((-0.5, 0.5), box.size) - axes @ (origin - box.centre)
    along = axes @ direction
    crossings = faces / np.where(along == 0, 1e-12, along)
    enters, leaves = crossings.min(0).max(), crossings.max(0).min()
    return float(enters) if 0 < enters <= leaves else np.inf
