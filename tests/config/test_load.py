from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quorum import Config, QuorumError, load_config
from quorum.config.load import known_keys, presets, recall_config, to_toml


def test_every_preset_loads_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    configs = {name: load_config(name) for name in presets()}
    assert configs["default"] == Config()
    assert not configs["geometry"].field.enabled


def test_overrides_win_over_a_file_and_over_each_other(tmp_path):
    (tmp_path / "mine.toml").write_text("\ufeff[camera]\nfocal = 400\n[field]\nenabled = false\n", encoding="utf-8")
    config = load_config(tmp_path / "mine.toml", ["camera.focal=1", "camera.focal = 525.5"])
    assert (config.camera.focal, config.field.enabled) == (525.5, False)
    assert load_config(config, ["camera.focal=none", "field.enabled=True"]) == Config()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "mine.toml").write_text('# café\n\n[inputs]\ntopic = "/é"\n[field]\n', encoding, newline=newline)
    assert load_config(tmp_path / "mine.toml") == load_config("default", ["inputs.topic=/é"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"# caf\xe9\n", "save it as UTF-8"),
        (b"[traking]\nwindow = 4\n", r"'traking\.window'; try tracking\.window$"),
        (b"[field]\nfocal = 4\n", r"try camera\.focal$"),
        (b"Pixel = 4\n", r"try tracking\.pixels$"),
        (b"[kernal]\n", r"try kernel\.mode"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_the_nearest_setting(tmp_path, text, message):
    (tmp_path / "mine.toml").write_bytes(text)
    with pytest.raises(QuorumError, match=message):
        load_config(tmp_path / "mine.toml")


def test_a_moment_is_a_frame_number_or_the_text_of_a_time():
    chosen = load_config("default", ['inputs.start="12"', "inputs.end=01:02:03"]).inputs
    assert (chosen.start, chosen.end) == (12, "01:02:03")


def test_saved_settings_load_back(tmp_path):
    config = load_config("geometry", ["camera.calibration=my data/é=1.json"])
    assert config.camera.calibration == Path("my data/é=1.json")
    (tmp_path / "saved.toml").write_text(to_toml(config), encoding="utf-8")
    assert load_config(tmp_path / "saved.toml") == config


def test_settings_of_another_version_are_recalled_where_they_still_apply(tmp_path):
    (tmp_path / "old.toml").write_text('gone.key = 1\nfield.enabled = false\nfield.old = 2\ncamera.focal = "auto"\n')
    assert recall_config(tmp_path / "old.toml") == load_config("default", ["field.enabled=false"])


@pytest.mark.parametrize(
    ("name", "override", "message"),
    [
        ("defualt", "field.enabled=true", "presets are .*default"),
        ("default", "field.enable=true", "try field.enabled"),
        ("default", "field=false", "try field.enabled"),
        ("default", "camera.focal=wide", "'wide' for camera.focal"),
        ("default", "camera.focal", "key=value"),
    ],
)
def test_mistakes_get_one_helpful_line(name, override, message):
    with pytest.raises(QuorumError, match=message) as error:
        load_config(name, [override])
    assert "\n" not in str(error.value)


@given(st.sampled_from(known_keys()) | st.text(max_size=8), st.text('019.-e[]{}=,"tna \n', max_size=8))
def test_any_override_is_accepted_or_refused_cleanly(key, value):
    with suppress(QuorumError):
        load_config("default", [f"{key}={value}"])
