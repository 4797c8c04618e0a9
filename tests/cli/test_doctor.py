import json
import socket

import pytest

from quorum.cli import main
from quorum.native import loader
from quorum.pipeline import health


@pytest.fixture
def doctor(capsys, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the doctor used the network"))

    def call(*arguments):
        loader.library.cache_clear()
        with pytest.raises(SystemExit) as stop:
            main(["doctor", *arguments])
        return stop.value.code, capsys.readouterr().out

    yield call
    loader.library.cache_clear()


def test_a_sound_install_is_ready_and_says_how_to_get_what_it_lacks(doctor, monkeypatch):
    monkeypatch.setattr("quorum.models.hub.locate", lambda _: None)
    monkeypatch.setitem(health.EXTRAS, "ros", "an-absent-package")
    status, out = doctor("--json")
    found = json.loads(out)
    assert (status, found["ok"], found["kernels"]["cpu"]["ok"]) == (0, True, True)
    assert found["backend"] == loader.backend_name(found["device"])
    assert "quorum weights fetch dinov2-small" in found["models"]["dinov2-small"]["detail"]
    assert (found["extras"]["batch"]["ok"], found["extras"]["ros"]["ok"]) == (True, False)
    assert all(word in doctor()[1] for word in (found["version"], found["backend"], "pip install an-absent", "Ready"))


@pytest.mark.parametrize(("content", "remedy"), [(None, "compiler"), (b"junk", "do not load")])
def test_a_missing_or_broken_library_is_reported_with_the_rest(doctor, monkeypatch, tmp_path, content, remedy):
    if content:
        (tmp_path / "library.so").write_bytes(content)
    monkeypatch.setattr(loader, "_path", lambda _: tmp_path / "library.so")
    status, out = doctor()
    assert (status, remedy in out, "siglip2-base" in out) == (1, True, True)


def test_a_kernel_that_computes_something_else_is_noticed(doctor, monkeypatch):
    monkeypatch.setattr("quorum.native.kernels.correlate", lambda out, **_: out.zero_())
    status, out = doctor()
    assert (status, "wrong results" in out) == (1, True)
