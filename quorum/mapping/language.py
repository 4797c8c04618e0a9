"""From plain English to a structured query."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import get_args

from quorum.errors import QuorumError
from quorum.mapping.objects import MotionClass, Status

MAX_CHARACTERS = 200


@dataclass(frozen=True)
class Query:
    """Objects that match a description, have one of some motion classes, and one of some statuses. None is any."""

    subject: str | None = None
    motion: Collection[MotionClass] | None = None
    status: Collection[Status] | None = None  # at the latest visit

    def __post_init__(self) -> None:
        for name, known in (("motion", get_args(MotionClass)), ("status", get_args(Status))):
            if (given := getattr(self, name)) is not None:
                chosen = {given} if isinstance(given, str) else set(given)
                if not chosen or not chosen <= set(known):
                    raise QuorumError(f"A query's {name} is one or more of {', '.join(known)}, not {given!r}.")
                object.__setattr__(self, name, tuple(value for value in known if value in chosen))

    def __str__(self) -> str:
        parts = ["any object" if self.subject is None else f'objects like "{self.subject}"']
        parts += [f"{name} is {' or '.join(values)}" for name, values in self._filters() if values]
        return "; ".join(parts)

    def _filters(self) -> list[tuple[str, Collection[str] | None]]:
        return [("motion", self.motion), ("status at the latest visit", self.status)]


MOVING = Query(motion=["moving"])
AT_REST = Query(motion=["static", "movable_static"])
MOVABLE = Query(motion=["movable_static", "moving"])
DORMANT = Query(motion=["movable_static"])
FIXED = Query(motion=["static"])

_BE = r"(?:(?:is|are|was|were|has|have|had|been|got|do|does|did|stays?|stayed|remains?|remained|stands?|standing) )*"
_NOT = rf"{_BE}(?:not|never) {_BE}(?:yet )?"
_MOVES = r"(?:moving|moves?|in motion|dynamic)"
_MAY_MOVE = r"(?:(?:can|could|might|may|able to) (?:move|be moved)|move?able)"
_STILL = r"(?:still|stationary|motionless|at rest|put)"
_SINCE = r"(?: (?:since|from|between) .+)"

# What may end a sentence, after its subject. The first that fits wins.
PREDICATES = [
    (
        rf"{_BE}{_MAY_MOVE} (?:but|and|yet) (?:it |they )?(?:{_NOT}(?:moved |{_MOVES} )?|{_BE}(?:{_STILL}|static) )",
        DORMANT,
    ),
    (rf"{_BE}(?:{_STILL}|not moving) (?:but|and|yet) {_BE}{_MAY_MOVE} ", DORMANT),
    (
        rf"(?:(?:can|could|will) (?:not|never) (?:move|be moved)|{_NOT}move?able|{_BE}(?:immovable|fixed|static)) ",
        FIXED,
    ),
    (rf"{_BE}{_MAY_MOVE} ", MOVABLE),
    (rf"(?:{_NOT}(?:changed?|moved?(?={_SINCE}))|{_BE}(?:unchanged|the same)){_SINCE}? ", Query(status=["unchanged"])),
    (rf"(?:{_NOT}(?:seen|observed|checked)|{_BE}(?:unseen|unobserved)){_SINCE}? ", Query(status=["not_observed"])),
    (rf"{_BE}(?:changed?|changes|different){_SINCE}? ", Query(status=["displaced", "removed", "new"])),
    (rf"{_BE}(?:removed|missing|gone|disappeared|taken away){_SINCE}? ", Query(status=["removed"])),
    (rf"{_BE}(?:new|added|appeared){_SINCE}? ", Query(status=["new"])),
    (rf"{_BE}(?:displaced{_SINCE}?|moved?{_SINCE}|(?:was|were|been|got) moved) ", Query(status=["displaced"])),
    (rf"(?:{_NOT}(?:moved|{_MOVES})|{_BE}{_STILL}) ", AT_REST),
    (rf"{_BE}(?:still )?(?:{_MOVES}|moved)(?: around| about)? ", MOVING),
]
# What may stand before a noun.
ADJECTIVES = [
    (r"(?:not moving|non ?moving|unmoving|still|stationary|motionless|static)", AT_REST),
    (r"(?:moving|dynamic)", MOVING),
    (r"move?able", MOVABLE),
    (r"(?:immovable|fixed)", FIXED),
    (r"(?:removed|missing)", Query(status=["removed"])),
    (r"(?:displaced|moved)", Query(status=["displaced"])),
    (r"changed", Query(status=["displaced", "removed", "new"])),
    (r"unchanged", Query(status=["unchanged"])),
    (r"new", Query(status=["new"])),
]
# Names that only begin like a filter.
NAME = re.compile(
    r"(?:moving (?:trucks?|vans?|box(?:es)?|cartons?|blankets?|doll(?:y|ies)|walkways?|staircases?|pictures?|compan\w+)"
    r"|still (?:lifes?|lives|water|wine|cameras?|photo\w*|images?)|stationary (?:bikes?|bicycles?)"
    r"|static (?:caravans?|mats?)|dynamic (?:microphones?|mics?)|fixed (?:gear|wing)|move?able type"
    r"|missing (?:person|cat|dog) poster|new (?:york|year\w*|zealand|testament))\b"
)
_CONTRACTIONS = {r"can ?not\b|can'?t\b": "can not", r"won'?t\b": "will not", r"\b(what|that)'?s\b": r"\1 is"} | {
    r"\b(is|are|was|were|has|have|had|do|does|did|could)n'?t\b": r"\1 not"
}
_OPENING = re.compile(
    r"^(?:(?:please|show(?: me)?|find(?: me)?|list|tell me|where (?:is|are)|(?:is|are) there|what (?:is|are) the"
    r"|what|which(?: of)?|all(?: of)?|any|every|the|an?) )+"
)
_FILLER = re.compile(
    r" (?:right now|now|currently|at the moment|yet|so far|here|in the (?:room|scene|map|video))(?= $)"
)
_ANYTHING = re.compile(r"(?:(?:any|every|some)?things?|objects?|items?|stuff|ones?|is|are)?")
_ANYONE = re.compile(r"who|(?:any|some|every)(?:one|body)")


def readings(text: str) -> list[Query]:
    """Return what a text may mean, the likeliest first. Only a name such as "moving truck" has a second reading."""
    if len(text) > MAX_CHARACTERS:
        raise QuorumError(f"The query is too long: {len(text)} characters, and the limit is {MAX_CHARACTERS}.")
    plain = text.lower().replace("’", "'")
    for pattern, expansion in _CONTRACTIONS.items():
        plain = re.sub(pattern, expansion, plain)
    words = " ".join(re.sub(r"[^\w\s']|_", " ", plain).replace("'", "").split())
    if not words:
        raise QuorumError('The query is empty: name something to look for, such as "chair".')
    words = _OPENING.sub("", _FILLER.sub("", f"{words} ").replace(" currently ", " ")) or f"{words} "

    for pattern, filters in PREDICATES:
        if match := re.fullmatch(rf"(|.*? ){pattern}", words):
            return [Query(_subject(match[1]), filters.motion, filters.status)]
    literal = Query(_subject(words))
    for pattern, filters in ADJECTIVES:
        if match := re.fullmatch(rf"{pattern} (.+)", words):
            filtered = Query(_subject(match[1]), filters.motion, filters.status)
            if not NAME.match(words):
                return [filtered]
            return [filtered, literal] if filters is MOVING else [literal]  # a moving truck may really be moving
    return [literal]


def _subject(words: str) -> str | None:
    words = re.sub(r"^(?:is|are|has|have|did|does|do) (?:the |an? |any )?| (?:that|which|who)$", "", words.strip())
    if _ANYONE.fullmatch(words):
        return "person"
    return None if _ANYTHING.fullmatch(words) else words
