"""Moving through a run's frames."""

import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import viser

from quorum.mapping import MapObject
from quorum.pipeline.palette import MOTION
from quorum.pipeline.result import Run
from quorum.pipeline.things import Movers
from quorum.viewer.cards import note
from quorum.viewer.film import Film
from quorum.viewer.stage import Stage
from quorum.viewer.worker import Worker

TICK = 1 / 20  # seconds between pictures while playing


class Timeline:
    """A slider that moves the camera, the picture and the movers."""

    def __init__(self, gui: viser.GuiApi, stage: Stage) -> None:
        self._stage, self._panel = stage, gui.add_folder(None, visible=False)
        with self._panel:
            self._picture = gui.add_image(np.zeros((3, 4, 3), np.uint8), format="jpeg", jpeg_quality=85)
            self._caption = gui.add_html("")
            self._slider = gui.add_slider("Frame", 0, 1, 1, 0, marks=())
            self._playing = gui.add_checkbox("Play", False)
        self._lock, self._reader, self._player = threading.RLock(), Worker(), Worker()
        self._shown: tuple[Run, Film, Movers] | None = None
        self.movers: list[MapObject] = []  # with their boxes where they are now
        self._slider.on_update(lambda event: self._seek() if event.client else None)
        self._playing.on_update(lambda _: self._player.post("play", self._play))

    def show(self, run: Run, live: bool, source: str | Path | None) -> None:
        """Take another run. A live one is followed to its end, and leaves the camera to `Viewer.move_camera`."""
        film, last = Film(run), len(run.poses) - 1
        with self._lock:
            following = self._shown is None or self._slider.value >= len(self._shown[0].poses) - 1
            self._shown, self._panel.visible = ((run, film, Movers(run.map)), True) if last >= 0 else (None, False)
            self._slider.max = max(last, 1)
            place = last if live and following else min(self._slider.value, last)
            self._slider.value = max(0, place)  # type: ignore[misc]
            self._seek(move_camera=not live)
        if not live:
            self._reader.post("read", partial(self._read, film, source))

    def close(self) -> None:
        """Stop playing and reading."""
        self._player.close()
        self._reader.close()

    def _read(self, film: Film, source: str | Path | None) -> None:
        film.read(source, partial(self._reader.outdated, "read"))
        self._seek()

    def _seek(self, move_camera: bool = True) -> None:
        with self._lock:
            if self._shown is None:
                return
            run, film, movers = self._shown
            place = min(max(int(self._slider.value), 0), len(run.poses) - 1)
            frame, (picture, pictured) = int(run.frames[place]), film.picture(place)
            self.movers = movers.at(frame)
            self._stage.movers.draw([(thing.box, MOTION["moving"], thing.label) for thing in self.movers])
            if move_camera:
                self._stage.move_camera(run.poses[place])
            words = f"Frame {run.numbering[frame]} at {run.timestamps[place] - run.timestamps[0]:.2f} s"
            lines = [words + ("" if pictured == frame else f", shown by keyframe {run.numbering[pictured]}")]
            self._picture.image = picture
            self._caption.content = note(*lines, *([f"Keyframes only: {film.problem}."] if film.problem else []))

    def _play(self) -> None:
        """Follow the input's own clock, passing over frames as needed."""
        ahead, before = 0.0, time.monotonic()
        while self._playing.value and not self._player.outdated("play"):
            time.sleep(TICK)
            with self._lock:
                if self._shown is None:
                    continue
                times, now = self._shown[0].timestamps, time.monotonic()
                place, ahead, before = min(int(self._slider.value), len(times) - 1), ahead + now - before, now
                if place == len(times) - 1:
                    place, ahead = 0, 0.0
                while place + 1 < len(times) and (step := times[place + 1] - times[place]) <= ahead:
                    place, ahead = place + 1, ahead - step
                if place != self._slider.value:
                    self._slider.value = place  # type: ignore[misc]
                    self._seek()
