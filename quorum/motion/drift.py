"""Slow motion, which is lost in the noise between one probe and the next, but adds up over several."""

from functools import partial

from quorum.matching import Matcher
from quorum.motion.backdrop import Backdrop
from quorum.motion.flow import follow
from quorum.motion.measure import tested
from quorum.motion.probes import Probes
from quorum.passes import each

SPAN = 4  # probes


def find_drift(probes: Probes, backdrop: Backdrop, matcher: Matcher) -> None:
    """Test the cells of every probe against the probes `SPAN` before and after it."""
    slots = {frame: index for index, frame in enumerate(probes.frames)}
    combs = (probes.frames[start : run.stop : SPAN] for run in probes.runs for start in run[:-SPAN][:SPAN])
    batches = (flows for frames in combs for flows in follow(frames, backdrop, matcher))
    for flows, residuals in each(partial(tested, backdrop=backdrop), batches):
        for frame, distance in zip(flows.frames, residuals.distance.clamp(max=1e3).numpy(), strict=True):
            probes[slots[frame]]["drift"] = distance
