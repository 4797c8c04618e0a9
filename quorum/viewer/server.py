"""A viser server that only its own page, on this machine, can talk to."""

import io
import re
import socket
from contextlib import redirect_stdout
from http import HTTPStatus
from typing import Any
from unittest.mock import patch

import viser
from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from quorum.errors import QuorumError

HOST = "127.0.0.1"
OWN_NAME = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::\d+)?")  # on any port, which a tunnel may change
POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: ws://{host}; frame-ancestors 'none'"


class LocalServer(viser.ViserServer):
    """Listens on loopback, on `port` or else on any free one. It prints nothing, and opens no tunnel."""

    def __init__(self, port: int) -> None:
        if not 0 <= port < 2**16:
            raise QuorumError(f"a port is a number from 0 to 65535, not {port}")
        try:
            listener = socket.create_server((HOST, port))
        except OSError:
            listener = socket.create_server((HOST, 0))

        def guarded(handler: Any, _host: str, _port: int, *, process_request: Any, **options: Any) -> serve:
            def answer(connection: ServerConnection, request: Request) -> Response | None:
                if refusal := _refusal(connection, request):
                    return refusal
                if response := process_request(connection, request):
                    response.headers["Content-Security-Policy"] = POLICY.format(host=request.headers["Host"])
                return response

            return serve(handler, sock=listener, process_request=answer, **options)

        # Viser has no hook for requests, and would let any web page that the user visits read the scene.
        with patch("websockets.asyncio.server.serve", guarded), redirect_stdout(io.StringIO()):
            super().__init__(HOST, 0, verbose=False)
        if self.get_port() != listener.getsockname()[1]:
            self.stop()
            listener.close()
            raise QuorumError(f"viser {viser.__version__} cannot be closed to other web pages; reinstall QUORUM")

    def request_share_url(self, verbose: bool = True) -> None:
        """Refuse. Hiding the button is not enough, since a page can still send its message."""

    def stop(self) -> None:
        """Close the port."""
        with redirect_stdout(io.StringIO()):
            super().stop()


def _refusal(connection: ServerConnection, request: Request) -> Response | None:
    hosts, origins = request.headers.get_all("Host"), request.headers.get_all("Origin")
    # Another site's name can be made to resolve to loopback, and its page then has a matching origin.
    if len(hosts) != 1 or not OWN_NAME.fullmatch(hosts[0]) or origins not in ([], [f"http://{hosts[0]}"]):
        return connection.respond(HTTPStatus.FORBIDDEN, "The viewer answers only its own page.\n")
    if "?" in request.path:  # viser's page would take its scene, and so its scripts, from wherever a link told it to
        response = connection.respond(HTTPStatus.SEE_OTHER, "")
        response.headers["Location"] = "/"
        return response
    return None
