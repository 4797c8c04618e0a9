"""From a preset or file, and `key=value` overrides, to a checked `Config`."""

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from quorum.config.schema import Config
from quorum.errors import QuorumError


def presets() -> dict[str, Path]:
    """Return the file of each installed preset, by name."""
    root = Path(str(files("quorum.presets")))
    return {path.relative_to(root).with_suffix("").as_posix(): path for path in sorted(root.rglob("*.toml"))}


def load_config(name_or_file: str | Path | Config = "default", overrides: Sequence[str] = ()) -> Config:
    """Return the settings of a preset, TOML file or `Config`, with overrides such as `field.enabled=false`."""
    base = name_or_file.model_dump(mode="json") if isinstance(name_or_file, Config) else _read(name_or_file)
    settings = dict(flatten(base)) | dict(map(_parse_override, overrides))
    known = known_keys()
    for key in settings:
        if key not in known:
            raise QuorumError(f"unknown setting {key!r}; try {', '.join(_nearest(key.lower(), known))}")
    return _validate(settings)


def _nearest(key: str, known: Sequence[str]) -> list[str]:
    """Return the settings that are most like a key, which may have the wrong section or none, or be a section."""

    def likeness(name: str) -> float:
        section, _, leaf = name.partition(".")
        pairs = [(key, name), (key.rpartition(".")[2], leaf), (key, section)]
        return max(SequenceMatcher(None, *pair).ratio() for pair in pairs)

    best = max(map(likeness, known))
    return [name for name in known if likeness(name) == best]


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Return `config` with some settings, named by dotted keys, replaced."""
    return _validate(dict(flatten(config.model_dump())) | dict(settings))


def known_keys() -> list[str]:
    """Return the dotted name of every setting."""
    return [key for key, _ in flatten(Config().model_dump())]


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of nested tables."""
    for key, value in table.items():
        if isinstance(value, Mapping) and (value or prefix + key in Config.model_fields):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def to_toml(config: Config) -> str:
    """Return every setting that has a value, as a file that `load_config` accepts.

    One video's selection, depth and poses are only noted, as they would be wrong for the next that reuses the file.
    """
    settings = flatten(config.model_dump(mode="json", exclude_none=True))
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings)
    return "".join(f"# {line}" if line.startswith("inputs.") else line for line in lines)


def recall_config(path: Path) -> Config:
    """Read settings saved by any version. Those that this version no longer accepts take their defaults."""
    accepted: dict[str, Any] = {}
    for key, value in flatten(_read(path)):
        try:
            _validate(accepted | {key: value})
        except QuorumError:
            continue
        accepted[key] = value
    return _validate(accepted)


def _read(name_or_file: str | Path) -> dict[str, Any]:
    available = presets()
    path = available.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        raise QuorumError(f"no preset or file named {str(name_or_file)!r}; the presets are {', '.join(available)}")
    try:
        return tomllib.loads(path.read_text(encoding=json.detect_encoding(path.read_bytes())))
    except UnicodeError as error:
        raise QuorumError(f"{path} is neither UTF-8 nor UTF-16 text; save it as UTF-8") from error
    except ValueError as error:
        raise QuorumError(f"{path} is not valid TOML: {error}") from error


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise QuorumError(f"an override has the form key=value, such as field.enabled=false, not {text!r}")
    if value.lower() in ("none", "null"):
        return key, None
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:  # shells strip quotes, so bare words and paths are strings
        return key, value


def _validate(settings: Mapping[str, Any]) -> Config:
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        table = nested
        for section in sections:
            table = table.setdefault(section, {})
        table[name] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise QuorumError(f"bad value {first['input']!r} for {key}: {first['msg']}") from error
