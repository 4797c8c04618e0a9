import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from quorum import QuorumError
from quorum.sources import open_source


def self_signed(path, host):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string(f"CN={host}")
    now, day = datetime.now(UTC), timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM) + secret)
    return path


@pytest.mark.parametrize("scheme", ["https", "rtsps", "rtmps"])
@pytest.mark.parametrize(("host", "trusted"), [("localhost", True), ("localhost", False), ("other.test", True)])
def test_only_a_server_with_a_trusted_certificate_of_its_name_is_spoken_to(
    scheme, host, trusted, tmp_path, monkeypatch
):
    context, certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self_signed(tmp_path / "camera.pem", host)
    context.load_cert_chain(certificate)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    def listen():
        with suppress(OSError), context.wrap_socket(server.accept()[0], server_side=True) as connection:
            return connection.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as pool:
        server.settimeout(30)
        heard = pool.submit(listen)
        with pytest.raises(QuorumError) as refusal:  # this server has no video for anyone
            open_source(f"{scheme}://localhost:{server.getsockname()[1]}/key")
    sound = trusted and host == "localhost"
    assert (bool(heard.result()), "certificate" in str(refusal.value)) == (sound, not sound)
