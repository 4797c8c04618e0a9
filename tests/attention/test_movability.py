import json
import sys

import pytest
import torch
from safetensors.torch import save_file

import quorum
from quorum.cli.movability import command
from quorum.errors import QuorumError
from quorum.mapping import priors
from quorum.mapping.naming import category_embeddings, sentence
from quorum.mapping.overrides import Override, apply_overrides, read_overrides
from quorum.models import LANGUAGE_MODEL, text_encoder
from quorum.models.answers import Answerer


@pytest.mark.parametrize(
    "text",
    [
        "chair,0.25\npallet jack,1\n",
        '\ufeff"Category","Movability"\r\n"Chairs","0,25",\r\n,,\r\n"Pallet-jack","1",',
        "# mine\n\nchair; 0,25\r  a pallet jack\t100 %  # often\n",
        "chair = .25\npallet_jack: 1.0\nchair 0.25\nchair, 0.9 # model-labelled by m",
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, text):
    (tmp_path / "own").write_bytes(text.encode())
    assert read_overrides(tmp_path / "own") == {"chair": Override(0.25), "pallet jack": Override(1.0)}


@pytest.mark.parametrize("line", ["chair", "chair, 2", "chair -0.5", "chair, nan", "0.5", "chair,0.5,0.7", "mug, 0.3"])
def test_a_bad_line_is_named(tmp_path, line):
    (tmp_path / "own").write_text(f"mug, 0.2\n{line}\n")
    with pytest.raises(QuorumError, match="own, line 2: "):
        read_overrides(tmp_path / "own")


def test_an_object_follows_the_most_particular_entry(corridor, thing):
    labels = ("office chair", "armchair", "sofa", "toy car", "car")
    world = corridor(*(thing(n, label, 0.5) for n, label in enumerate(labels, 1)))
    values = {"furniture": 0.3, "chair": 0.1, "armchair": 0.2, "car": 0.0}
    changed = apply_overrides(world, {name: Override(value) for name, value in values.items()})
    assert [each.movability for each in changed.objects] == [0.1, 0.2, 0.3, 0.5, 0.0]


def test_a_category_that_the_table_lacks_covers_what_a_query_for_it_finds(corridor, thing):
    texts = text_encoder(LANGUAGE_MODEL).encode([sentence("pallet jack"), sentence("mug")])
    # Images agree with their captions about this well, and lack what all texts have in common.
    jack, mug = 0.5 * texts - 0.45 * category_embeddings(LANGUAGE_MODEL).mean(0)
    world = corridor(thing(1, "trolley", feature=jack), thing(2, "mug", feature=mug))

    def values(overrides):
        return [each.movability for each in apply_overrides(world, overrides).objects]

    assert values({"pallet jack": Override(0.1, "a model")}) == [0.1, 0.9]
    assert values({"pallet jack": Override(0.1), "cart": Override(0.7)}) == [0.1, 0.9]
    assert values({"pallet jack": Override(0.1), "trolley": Override(0.7)}) == [0.7, 0.9]
    assert values({"pallet jack": Override(0.1, "a model"), "cart": Override(0.7)}) == [0.7, 0.9]


def test_a_file_can_be_applied_to_a_saved_run(corridor, thing, saved, run_command, tmp_path):
    run = saved(corridor(thing(1, "office chair"), thing(2, "mug", x=1)))
    (tmp_path / "own").write_text("chair, 0\n")
    assert "chair" in run_command(command, "--file", tmp_path / "own", "--apply", run)
    assert [each.motion for each in quorum.load(run).map.objects] == ["static", "movable_static"]


def test_a_real_model_fills_in_new_categories_once_and_leaves_the_users_lines(run_command, tmp_path, monkeypatch):
    file, own = tmp_path / "own.csv", b"\xef\xbb\xbfchair;0,1\r\nunicycle;0"
    file.write_bytes(own)
    asked = ("hamster", "lighthouse", "unicycle", "office chair", "couch")
    found = json.loads(run_command(command, *asked, "--file", file, "--json"))
    assert [prior["source"] for prior in found] == ["model", "model", "file", "file", "table"]
    assert [prior["model_labelled"] for prior in found] == [True, True, False, False, True]
    assert found[0]["movability"] > 0.5 > found[1]["movability"]
    assert (found[2]["movability"], found[3]["movability"], found[3]["follows"]) == (0, 0.1, "chair")
    written = file.read_bytes()
    assert written.startswith(own + b"\r\nhamster, ")
    assert read_overrides(file)["hamster"] == Override(found[0]["movability"], priors.DEFAULT_MODEL)

    monkeypatch.setitem(sys.modules, "transformers", None)
    run_command(command, *asked, "--file", file)
    assert file.read_bytes() == written
    assert priors.look_up(["Hamster"], {})[0].movability == found[0]["movability"]
    with pytest.raises(QuorumError, match=r"quorum\[models\]"):
        priors.look_up(["hamster"], {}, "another/model")


def test_a_causal_model_works_too():
    hamster, lighthouse = priors.look_up(["hamster", "lighthouse"], {}, "HuggingFaceTB/SmolLM2-135M-Instruct")
    assert hamster.movability > max(0.5, lighthouse.movability)


def test_pickled_weights_and_a_models_own_code_are_refused(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(QuorumError, match="no safetensors"):
        Answerer(str(tmp_path))
    save_file({}, tmp_path / "model.safetensors")
    with pytest.raises(QuorumError, match="without its code"):
        Answerer(str(tmp_path))
    assert not (tmp_path / "ran").exists()
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "transformers_weights": "adapter_model.bin"})
    )
    with pytest.raises(QuorumError, match="transformers_weights"):
        Answerer(str(tmp_path))
