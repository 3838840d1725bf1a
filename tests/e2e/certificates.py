"""Certificates for the tests of TLS, made by the `openssl` program."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Certificates:
    """PEM files. `ca` signed the server's and the client's, and `other_ca` signed neither."""

    ca: Path
    server_cert: Path
    server_key: Path
    client_cert: Path
    client_key: Path
    other_ca: Path
    other_key: Path

    @property
    def daemon_flags(self):
        return "--tls-cert", self.server_cert, "--tls-key", self.server_key


def make_certificates(directory):
    """The server's certificate is for localhost and 127.0.0.1, and the client's names "alice"."""

    def make(name, subject, *options):
        certificate, key = directory / f"{name}.pem", directory / f"{name}.key"
        command = ["openssl", "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={subject}"]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += ["-out", certificate, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key

    directory.mkdir(parents=True, exist_ok=True)
    ca, ca_key = make("ca", "Kiln test CA")
    signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
    server = make(
        "server", "kilnd", *signed, "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"
    )
    client = make("client", "alice", *signed)
    return Certificates(ca, *server, *client, *make("other-ca", "Unrelated CA"))
