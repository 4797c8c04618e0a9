"""A map's objects as pages show them: in what order, with which picture, and in which words."""

import base64
import html
from dataclasses import replace

import numpy as np

from quorum.mapping import Map, MapObject
from quorum.mapping.naming import is_surface
from quorum.pictures import compress
from quorum.pipeline.drawing import fitted, resized
from quorum.pipeline.palette import MOTION, MOTION_WORDS, Pixels, css

CONTEXT = 1.25  # the side of a thumbnail, in longer sides of the thing
MIN_CROP = 24  # pixels
JPEG_QUALITY = 85


def notable(world: Map) -> list[MapObject]:
    """Return the objects that are there and are no wall or floor: movers first, then the largest."""
    things = [thing for thing in world.objects if thing.present and (thing.track or not is_surface(thing.label))]
    return sorted(things, key=lambda thing: (thing.motion != "moving", -float(np.prod(sorted(thing.box.size)[1:]))))


class Movers:
    """Where a map's movers are at any frame."""

    def __init__(self, world: Map) -> None:
        self._tracks = [
            (thing, np.array([point.frame for point in thing.track]), np.array([point.centre for point in thing.track]))
            for thing in world.objects
            if thing.track
        ]

    def at(self, frame: int) -> list[MapObject]:
        """Return those whose tracks span a frame, each with its box where it is then."""
        found = []
        for thing, frames, centres in self._tracks:
            if frames[0] <= frame <= frames[-1]:
                x, y, z = (float(np.interp(frame, frames, values)) for values in centres.T)
                found.append(replace(thing, box=replace(thing.box, centre=(x, y, z))))
        return found


def thumbnail(world: Map, thing: MapObject, side: int) -> Pixels:
    """Return a thing in its best view, as nearly square as the view allows and at most `side` pixels long."""
    image = world.views[thing.best_view.view].image.numpy()
    size = np.array(image.shape[1::-1])
    start, end = np.reshape(thing.best_view.region, (2, 2)) * size
    span = np.minimum(round(max(CONTEXT * (end - start).max(), MIN_CROP)), size)
    x, y = ((start + end - span) / 2).round().astype(int).clip(0, size - span)
    return resized(image[y : y + span[1], x : x + span[0]], fitted(tuple(span), (side, side)))


def plain(text: object) -> str:
    """Return anything as HTML that shows its characters, even a file name that is not valid Unicode."""
    return html.escape(str(text).encode(errors="replace").decode())


def image_tag(picture: Pixels, description: str = "") -> str:
    """Return HTML that holds a picture."""
    data = base64.b64encode(compress(picture, JPEG_QUALITY)).decode()
    return f'<img alt="{plain(description)}" src="data:image/jpeg;base64,{data}">'


def motion_tag(thing: MapObject) -> str:
    """Return HTML for a thing's motion class, and for what the latest visit showed."""
    status = f" · {plain(thing.status.replace('_', ' '))}" if thing.status else ""
    return f'<span style="color:{css(MOTION[thing.motion])}">{MOTION_WORDS[thing.motion]}</span>{status}'


def lengths(world: Map, values: tuple[float, ...], between: str) -> str:
    """Return a size or a position in the map's units."""
    if world.scale.metric:
        return between.join(f"{value:z.2f}" for value in values) + " m"
    return between.join(f"{value:z.3g}" for value in values)


def table(rows: dict[str, str]) -> str:
    """Return HTML for names and their values, both of them text."""
    return "<dl>" + "".join(f"<dt>{plain(name)}</dt><dd>{plain(text)}</dd>" for name, text in rows.items()) + "</dl>"
