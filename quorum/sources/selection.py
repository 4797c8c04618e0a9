"""Which of an input's frames are used."""

import math
import re
from dataclasses import dataclass

from quorum.errors import QuorumError
from quorum.sources.reader import Cue, Picture

TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+\.?\d*|\.\d+)s?")
ROUNDING = 1e-5  # seconds; Unix times hold no more in a float


@dataclass(frozen=True)
class Bound:
    """A frame number, or seconds from the input's first frame."""

    value: float
    timed: bool

    @classmethod
    def parse(cls, name: str, given: int | str) -> "Bound":
        """Read "120" as a frame, and "12.5s", "1:30" or "1:02:03" as a time."""
        text = str(given).strip()
        if text.isdecimal():
            return cls(int(text), timed=False)
        if (clock := TIME.fullmatch(text)) and (":" in text or text.endswith("s")):
            return cls(3600 * int(clock[1] or 0) + 60 * int(clock[2] or 0) + float(clock[3]), timed=True)
        raise QuorumError(f"the {name} {text!r} is neither a frame number such as 120 nor a time such as 12.5s or 1:30")

    def reached(self, picture: Picture, origin: float) -> bool:
        """Tell whether a picture is at this bound or later. `origin` is the time of the input's first frame."""
        return picture.timestamp >= origin + self.value - ROUNDING if self.timed else picture.position >= self.value

    def estimate(self, times: list[float] | None, rate: float | None) -> float | None:
        """Return the frame number that this comes to, from the frames' times or else from their rate."""
        if not self.timed or math.isinf(self.value):
            return self.value
        if times:
            return next((n for n, time in enumerate(times) if time >= times[0] + self.value - ROUNDING), len(times))
        return None if rate is None else math.ceil((self.value - ROUNDING) * rate)

    def __str__(self) -> str:
        return f"{self.value:g} s" if self.timed else "the end" if math.isinf(self.value) else f"frame {self.value}"


BEGINNING, END = Bound(0, timed=False), Bound(math.inf, timed=False)


@dataclass(frozen=True)
class Selection:
    """Every `stride`-th frame from `start` to just before `end`."""

    start: Bound = BEGINNING
    end: Bound = END
    stride: int = 1

    @classmethod
    def parse(cls, start: int | str | None, end: int | str | None, stride: int) -> "Selection":
        """Refuse what can select nothing, whatever the input."""
        if not isinstance(stride, int) or stride < 1:
            raise QuorumError(f"the stride must be a whole number from 1, not {stride}")
        first = BEGINNING if start is None else Bound.parse("start", start)
        last = END if end is None else Bound.parse("end", end)
        if last.value == 0 or (first.timed == last.timed and last.value <= first.value):
            raise QuorumError(f"there are no frames from {first} to {last}: the end must come after the start")
        return cls(first, last, stride)

    def cue(self, origin: float) -> Cue:
        """Return where the selection begins."""
        if self.start.timed:
            return Cue(timestamp=origin + self.start.value - ROUNDING)
        return Cue(position=int(self.start.value))

    def count(self, length: int | None, times: list[float] | None, rate: float | None) -> int | None:
        """Return how many frames to expect of an input that claims `length`."""
        first, last = self.start.estimate(times, rate), self.end.estimate(times, rate)
        if first is None or last is None or length is None:
            return None
        return max(1, math.ceil((min(last, length) - first) / self.stride))

    def __str__(self) -> str:
        return f"from {self.start} to {self.end}"
