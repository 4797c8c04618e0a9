"""From plain English to a structured query."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import get_args

from quorum.errors import QuorumError
from quorum.mapping.objects import MotionClass, Status

MAX_CHARACTERS = 200


@dataclass(frozen=True)
class Query:
    """Objects that match a description and pass every filter. None lets all pass."""

    subject: str | None = None
    motion: Collection[MotionClass] | None = None
    status: Collection[Status] | None = None  # at the latest visit
    moved: bool | None = None  # whether it was seen to move, or was displaced at the latest visit

    def __post_init__(self) -> None:
        for name, known in (("motion", get_args(MotionClass)), ("status", get_args(Status))):
            if (given := getattr(self, name)) is not None:
                chosen = {given} if isinstance(given, str) else set(given)
                if not chosen or not chosen <= set(known):
                    raise QuorumError(f"A query's {name} is one or more of {', '.join(known)}, not {given!r}.")
                object.__setattr__(self, name, tuple(value for value in known if value in chosen))

    def __str__(self) -> str:
        parts = ["any object" if self.subject is None else f'objects like "{self.subject}"']
        filters = ("motion", self.motion), ("status at the latest visit", self.status)
        parts += [f"{name} is {' or '.join(values)}" for name, values in filters if values]
        if self.moved is not None:
            parts.append("seen to move or displaced" if self.moved else "neither seen to move nor displaced")
        return "; ".join(parts)

    @property
    def filtered(self) -> bool:
        """Whether it asks for more than a description."""
        return bool(self.motion or self.status) or self.moved is not None


MOVING = Query(motion=["moving"])
AT_REST = Query(motion=["static", "movable_static"])
MOVABLE = Query(motion=["movable_static", "moving"])
DORMANT = Query(motion=["movable_static"])
FIXED = Query(motion=["static"])
CHANGED, UNCHANGED = Query(status=["displaced", "removed", "new"]), Query(status=["unchanged"])
REMOVED, DISPLACED, NEW = Query(status=["removed"]), Query(status=["displaced"]), Query(status=["new"])

_BE = r"(?:(?:is|are|was|were|has|have|had|be|been|got|went|do|does|did|stays?|stayed|remains?|stands?|standing) )*"
_NOT = rf"{_BE}(?:not|never|no longer) {_BE}(?:yet )?"
_MOVES = r"(?:moving|moves?|in motion|dynamic|walking|running|rolling|sliding|swinging|driving)"
_MAY = r"(?:can|could|might|may|able to|likely to)(?: i| we| you| possibly| potentially| easily)*"
_MAY_MOVE = rf"(?:{_MAY} (?:move|be moved|be moving)|move?able)"
_STILL = r"(?:still|stationary|motionless|at rest|put)"
_GONE = r"(?:removed|missing|gone|disappeared|taken away)"
_BUT = r"(?:but|and|yet) (?:it |they )?"

# What may end a sentence, after its subject. The first that fits wins, so negations come before what they negate.
PREDICATES = [
    (rf"{_BE}{_MAY_MOVE} {_BUT}(?:has|have|did) not(?: yet)?(?: moved?| been moved)?", replace(DORMANT, moved=False)),
    (rf"{_BE}{_MAY_MOVE} {_BUT}(?:{_NOT}{_MOVES}|{_BE}not|{_BE}(?:{_STILL}|static))", DORMANT),
    (rf"{_BE}(?:(?:{_STILL}|not moving) {_BUT}{_BE}{_MAY_MOVE}|move?able static)", DORMANT),
    (rf"{_NOT}(?:immovable|fixed|static)", MOVABLE),
    (rf"(?:can|could|will) (?:not|never) (?:move|be moved)|{_NOT}move?able|{_BE}(?:immovable|fixed|static)", FIXED),
    (rf"{_BE}{_MAY_MOVE}", MOVABLE),
    (rf"{_NOT}(?:changed?|different)|{_BE}(?:unchanged|the same)", UNCHANGED),
    (rf"{_NOT}(?:seen|observed|checked)|{_BE}(?:unseen|unobserved)", Query(status=["not_observed"])),
    (rf"{_NOT}{_GONE}|{_BE}still (?:there|present)", Query(status=["unchanged", "displaced"])),
    (rf"{_NOT}(?:new|added)", Query(status=["unchanged", "displaced", "not_observed"])),
    (rf"{_NOT}(?:moved|displaced)|did not move", Query(moved=False)),
    (rf"{_NOT}{_MOVES}|{_BE}{_STILL}", AT_REST),
    (rf"{_BE}(?:changed?|changes|different)", CHANGED),
    (rf"{_BE}{_GONE}|{_NOT}(?:there|present)", REMOVED),
    (rf"{_BE}(?:new|added|appeared)", NEW),
    (rf"{_BE}displaced", DISPLACED),
    (rf"{_BE}moved", Query(moved=True)),
    (rf"{_BE}(?:still )?{_MOVES}(?: around| about)?", MOVING),
]
# What may stand before a noun.
ADJECTIVES = [
    (r"move?able (?:but )?(?:static|still|stationary)", DORMANT),
    (r"not moving|non ?moving|unmoving|still|stationary|motionless", AT_REST),
    (r"moving|dynamic", MOVING),
    (r"move?able", MOVABLE),
    (r"immovable|fixed|static", FIXED),
    (r"removed|missing", REMOVED),
    (r"displaced", DISPLACED),
    (r"moved", Query(moved=True)),
    (r"changed", CHANGED),
    (r"unchanged", UNCHANGED),
    (r"new", NEW),
]
# Names that only begin like a filter.
NAME = re.compile(
    r"(?:moving (?:trucks?|vans?|box(?:es)?|cartons?|blankets?|doll(?:y|ies)|walkways?|staircases?|pictures?|compan\w+)"
    r"|still (?:lifes?|lives|water|wine|cameras?|photo\w*|images?)|stationary (?:bikes?|bicycles?)"
    r"|static (?:caravans?|mats?)|dynamic (?:microphones?|mics?)|fixed (?:gear|wing)|move?able type"
    r"|missing (?:person|cat|dog) poster|new (?:york|year\w*|zealand|testament))\b"
)
_CONTRACTIONS = {
    r"can ?not\b|can'?t\b": "can not",
    r"won'?t\b": "will not",
    r"\b(what|that|where|who)'?s\b": r"\1 is",
    r"\b(is|are|was|were|has|have|had|do|does|did|could)n'?t\b": r"\1 not",
    r"\bdid (\w+(?: \w+)*?) (?<!not )move\b": r"\1 moved",
}
_OPENING = re.compile(
    r"^(?:(?:please|(?:can|could) you|i want to know|show(?: me)?|find(?: me)?|list|tell me|how many|where (?:is|are)"
    r"|(?:is|are) there|what (?:is|are) the|what|which(?: of)?|all(?: of)?|any|every|the|an?) )+"
)
_FILLER = re.compile(r"(?: (?:right now|now|currently|yet|so far|here|today|this time|please))+(?= $)| currently(?= )")
# Where or when, after a filter. Only the whole map and its latest visit can be asked, so this is dropped.
_CIRCUMSTANCE = r"(?: (?:in|on|at|near|since|from|between|during|compared) .+)?"
_ANYTHING = re.compile(r"(?:(?:any|every|some)?things?|objects?|items?|stuff|ones?|is|are)?")
_ANYONE = re.compile(r"who|(?:any|some|every)(?:one|body)")
_PURPOSE = re.compile(r"\b(?:not|for|to|of|with) $")  # "shoes for running" asks for no filter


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
    words = (_OPENING.sub("", _FILLER.sub("", f"{words} ")) or words).strip()

    for pattern, filters in PREDICATES:
        match = re.fullmatch(rf"(|.*? )(?:{pattern}){_CIRCUMSTANCE}", words)
        if match and not _PURPOSE.search(match[1]):
            return [_both(noun, filters) for noun in _noun_phrase(match[1])]
    return _noun_phrase(words)


def _noun_phrase(words: str) -> list[Query]:
    words = re.sub(r"^(?:is|are|has|have|did|does|do) (?:the |an? |any )?| (?:that|which|who)$", "", words.strip())
    literal = Query(_subject(words))
    for pattern, filters in ADJECTIVES:
        if match := re.fullmatch(rf"((?:\w+ ){{0,2}}?)((?:{pattern}) (.+))", words):
            if _PURPOSE.search(match[1]) or {"a", "an", "the"} & set(match[1].split()):
                continue
            filtered = replace(filters, subject=_subject(match[1] + match[3]))
            if not NAME.match(match[2]):
                return [filtered]
            return [filtered, literal] if filters is MOVING else [literal]  # a moving truck may really be moving
    return [literal]


def _subject(words: str) -> str | None:
    if _ANYONE.fullmatch(words):
        return "person"
    return None if _ANYTHING.fullmatch(re.sub(r" in (?:the|this) (?:room|scene|map|video)$", "", words)) else words


def _both(noun: Query, verb: Query) -> Query:
    """Return the query with the filters of both. Where they contradict each other, the verb's stand."""
    shared = set(noun.motion or ()) & set(verb.motion or ())
    moved = noun.moved if verb.moved is None else verb.moved
    return Query(noun.subject, shared or verb.motion or noun.motion, verb.status or noun.status, moved)
