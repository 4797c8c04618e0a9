import hashlib
import json
from dataclasses import replace
from pathlib import Path
from urllib.request import urlopen

import pytest
import torch
from typer.testing import CliRunner

import quorum
from quorum import QuorumError
from quorum.cli import weights as commands
from quorum.models import catalogue, hub
from quorum.models.catalogue import DINO, DROID, MODELS
from quorum.pipeline import stack, weights

CPU = torch.device("cpu")
PAPER = ["droid", "c-radio", "siglip2-so400m", "geocalib", "depth-anything-indoor"]


def command(*arguments):
    return CliRunner().invoke(commands.app, arguments)


def entries(*arguments):
    return {entry["name"]: entry for entry in json.loads(command(*arguments).stdout)}


@pytest.fixture
def published(no_models, small_models, monkeypatch):
    """Make the address and checksum of droid.pth those of a local file."""
    path = small_models / "droid" / "droid.pth"
    model = replace(DROID, source=path.as_uri(), sha256={"droid.pth": hashlib.sha256(path.read_bytes()).hexdigest()})
    monkeypatch.setitem(MODELS, "droid", model)
    monkeypatch.setattr("torch.hub.urlopen", urlopen)
    return model


@pytest.mark.parametrize(
    ("preset", "overrides", "names"),
    [
        ("paper", [], PAPER),
        ("paper", ["stack.lens=none", "stack.depth=none", "field.enabled=false"], ["droid"]),
        ("default", [], ["siglip2-base", "dinov2-small"]),
        ("default", ["stack.encoder=radseg"], ["c-radio", "siglip2-so400m"]),
        ("geometry", [], []),
        ("geometry", ["stack.matcher=droid"], ["droid"]),
        ("geometry", ["stack.lens=geocalib"], ["geocalib"]),
        ("geometry", ["stack.depth=depth-anything-outdoor"], ["depth-anything-outdoor"]),
    ],
)
def test_each_role_is_chosen_with_one_setting(preset, overrides, names):
    assert [model.name for model in stack.needed_models(quorum.load_config(preset, overrides))] == names


def test_one_error_has_the_commands_for_everything_that_is_missing(no_models, monkeypatch):
    monkeypatch.setattr(hub, "find_spec", lambda _: None)
    with pytest.raises(QuorumError) as error:
        quorum.Session(quorum.load_config("paper"), "cpu")
    assert error.match(rf"`quorum weights fetch {' '.join(PAPER)} && pip install 'quorum\[models]' && pip install git")


def test_a_missing_model_stops_the_run_before_any_other_is_loaded(models_here, monkeypatch):
    monkeypatch.setattr(stack, "load_encoder", pytest.fail)
    monkeypatch.setattr(stack, "load_droid", pytest.fail)
    config = quorum.load_config("default", ["stack.matcher=droid", "stack.depth=depth-anything-outdoor"])
    with pytest.raises(QuorumError, match="Run `quorum weights fetch depth-anything-outdoor`"):
        stack.load_stack(config, CPU)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_cannot_run_code(models_here, tmp_path):
    torch.save({"weight": Touch(tmp_path / "ran")}, models_here / "droid" / "droid.pth")
    with pytest.raises(QuorumError, match="holds more than tensors"):
        stack.load_droid(CPU)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", PAPER)
@pytest.mark.parametrize("contents", [b"", b"<html>Quota exceeded</html>"])
def test_a_damaged_file_gives_one_line_with_the_remedy(models_here, geocalib, name, contents):
    (models_here / name / MODELS[name].files[-1]).write_bytes(contents)
    with pytest.raises(QuorumError, match=f"^[^\n]*`quorum weights fetch --again {name}`.$"):
        weights.verify(MODELS[name])


@pytest.mark.parametrize("arguments", [["--json"], ["list", "--json"], ["--json", "list"]])
def test_the_list_has_every_model_and_where_it_is(models_here, arguments):
    listed = entries(*arguments)
    assert list(listed) == list(MODELS)
    assert {name for name, entry in listed.items() if entry["present"]} == set(PAPER)
    assert listed["droid"]["folder"] == str(models_here / "droid")
    assert all(entry["checks"] for entry in listed.values())


def test_the_table_and_the_readme_name_every_model(no_models):
    table, readme = command().stdout, (Path(__file__).parents[2] / "weights" / "README.md").read_text()
    assert all(name in table and f"`{name}`" in readme for name in MODELS)


def test_verify_reports_each_model_and_fails_if_one_does(models_here, geocalib):
    result = entries("verify", "--json")
    assert {name for name, entry in result.items() if entry["ok"]} == set(PAPER) - {"droid", "geocalib"}
    assert "loads, but does not have the public file's checksum" in result["droid"]["error"]
    assert [command("verify", name).exit_code for name in ("c-radio", "droid", "dinov2-small")] == [0, 1, 1]


def test_an_unknown_name_lists_the_models(no_models):
    assert "the models are siglip2-base" in str(command("fetch", "driod").exception)


@pytest.mark.parametrize("own_folder", [True, False])
def test_fetch_gets_a_file_that_then_verifies_and_can_replace_it(published, no_models, monkeypatch, own_folder):
    if not own_folder:
        monkeypatch.delenv("QUORUM_WEIGHTS")
    folder = Path(entries("fetch", "--config", "geometry", "--set", "stack.matcher=droid", "--json")["droid"]["folder"])
    assert folder.is_relative_to(no_models if own_folder else torch.hub.get_dir())
    assert command("verify").stdout == "droid: verified by checksum and loading\n"
    (folder / "droid.pth").write_bytes(b"spoilt")
    steps = (["fetch", "droid"], ["verify"], ["fetch", "droid", "--again"], ["verify"])
    assert [command(*step).exit_code for step in steps] == [0, 1, 0, 0]


def test_a_download_with_the_wrong_checksum_leaves_nothing(published, no_models):
    with pytest.raises(QuorumError, match="checksum is wrong"):
        weights.fetch(replace(published, sha256=DROID.sha256))
    assert not list((no_models / "droid").iterdir())


def test_fetch_goes_on_after_a_failure(published):
    result = entries("fetch", "c-radio", "droid", "--json")
    assert [entry["ok"] for entry in result.values()] == [False, True]
    assert "$QUORUM_WEIGHTS/c-radio/" in result["c-radio"]["error"]


def test_a_default_model_is_copied_from_the_cache_and_then_needs_neither_cache_nor_network(tmp_path, monkeypatch):
    hub.fetch(DINO.source, DINO.files[0])
    monkeypatch.setenv("QUORUM_WEIGHTS", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", pytest.fail)
    weights.fetch(DINO)
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    assert hub.fetch(DINO.source, DINO.files[0]) == tmp_path / "dinov2-small" / "model.safetensors"
    weights.verify(catalogue.DINO)
