"""The four-panel video: the input, the field, depth and the growing map."""

from contextlib import closing
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange, Colorspace

from quorum.export.files import spare_input
from quorum.export.video_panels import Panels
from quorum.passes import releasing
from quorum.pipeline.folder import check_writable, staged
from quorum.pipeline.origin import frames_of
from quorum.pipeline.result import Run

NAME = "video.mp4"
TICK = Fraction(1, 90_000)  # seconds
USUAL_STEP = 3000  # ticks for which a lone frame is shown
ENCODING = {"preset": "veryfast", "crf": "21", "colorspace": "bt709", "color_primaries": "bt709", "color_trc": "bt709"}


def export_video(run: Run, folder: str | Path, overwrite: bool = False, source: str | Path | None = None) -> Path:
    """Write `video.mp4`, a picture for every frame at the input's own times, and return its path.

    `source` is where the input is now, if the run does not know.
    """
    folder = Path(folder)
    spare_input(folder, [NAME], run.origin, source)
    check_writable(folder, [NAME], overwrite)
    with (
        closing(frames_of(run, source)) as frames,
        staged(folder, [NAME]) as scratch,
        av.open(f"file:{scratch / NAME}", "w", "mp4", options={"movflags": "faststart"}) as container,
    ):
        panels, stream = Panels(run), container.add_stream("libx264", options=ENCODING)
        (stream.width, stream.height), stream.pix_fmt = panels.size, "yuv420p"
        stream.time_base = stream.codec_context.time_base = TICK
        start, last, step = None, -1, USUAL_STEP

        def write(picture: av.VideoFrame | None) -> None:
            for packet in stream.encode(picture):
                packet.duration = step
                container.mux(packet)

        for frame in releasing(frames):
            start = frame.timestamp if start is None else start
            tick = max(round((frame.timestamp - start) / TICK), last + 1)
            step, last = step if last < 0 else tick - last, tick
            picture = av.VideoFrame.from_ndarray(panels.draw(frame, frame.timestamp - start), "rgb24")
            picture = picture.reformat(
                format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
            )
            picture.pts, picture.time_base = tick, TICK
            write(picture)
        write(None)
    return folder / NAME
