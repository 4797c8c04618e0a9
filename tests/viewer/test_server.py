import http.client
import signal
import socket
import subprocess
import sys
from unittest.mock import Mock

import msgspec
import pytest
from websockets.exceptions import InvalidStatus

from quorum import QuorumError
from quorum.viewer import Viewer


def get(port, path="/", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    response.read()
    connection.close()
    return response


def test_only_the_viewer_s_own_page_gets_the_scene(viewer, listen):
    with listen(viewer, origin=viewer.url) as own:
        assert own.recv(30)
    for origin in ("http://elsewhere.test", "null", "http://127.0.0.1", f"{viewer.url}.elsewhere.test"):
        with pytest.raises(InvalidStatus, match="403"):
            listen(viewer, origin=origin)


def test_another_site_s_name_for_loopback_is_refused(viewer):
    assert get(viewer.port, Host="localhost:9000").status == 200  # as through a tunnel
    for name in ("elsewhere.test", "localhost.elsewhere.test"):
        host = f"{name}:{viewer.port}"
        assert get(viewer.port, Host=host, Origin=f"http://{host}", Upgrade="websocket").status == 403


def test_a_link_cannot_give_the_page_another_scene(viewer):
    response = get(viewer.port, "/?playbackPath=data:,")
    assert (response.status, response.getheader("Location")) == (303, "/")


def test_a_request_to_share_opens_no_tunnel(monkeypatch, viewer, listen):
    monkeypatch.setattr("viser._viser.ViserTunnel", tunnel := Mock())
    with listen(viewer) as page:
        page.send(msgspec.msgpack.encode({"type": "ShareUrlRequest"}))
        page.ping().wait(30)
    viewer._server._thread_executor.shutdown()
    tunnel.assert_not_called()


def test_a_taken_port_gives_way_and_closing_frees_the_new_one():
    with socket.create_server(("127.0.0.1", 0)) as taken, Viewer(taken.getsockname()[1]) as viewer:
        assert viewer.port != taken.getsockname()[1]
        assert get(viewer.port).status == 200
    socket.create_server(("127.0.0.1", viewer.port)).close()
    with pytest.raises(QuorumError, match="65535"):
        Viewer(70_000)


def test_the_command_prints_its_address_alone_and_ends_at_ctrl_c(make_run, tmp_path):
    make_run([1.0, 2.0]).save(tmp_path)
    with subprocess.Popen(
        [sys.executable, "-m", "quorum", "view", str(tmp_path), "--port", "0", "--no-open"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    ) as process:
        try:
            host, _, port = process.stdout.readline().rpartition(":")
            assert host == "http://127.0.0.1"
            assert get(int(port)).status == 200
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("", "Press Ctrl-C to stop.\n")
            assert process.returncode == 0
        finally:
            process.kill()
