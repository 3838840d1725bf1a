"""What a client trusts, and how it proves who it is."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, TypeAlias

from kiln._errors import InvalidArgumentError

File: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Credentials:
    """The certificates and the key are PEM."""

    token: str = field(default="", repr=False)
    server_ca: bytes | None = None
    client_cert: bytes | None = None
    client_key: bytes | None = field(default=None, repr=False)
    insecure: bool = False
    # Where those three came from.
    files: tuple[str, str, str] = ("", "", "")

    @classmethod
    def load(
        cls,
        token: str | None,
        server_ca: File | None,
        client_cert: File | None,
        client_key: File | None,
        insecure: bool | None,
    ) -> Self:
        """Each that is None comes from its variable."""
        ca = _setting(server_ca, "KILN_SERVER_CA")
        cert = _setting(client_cert, "KILN_CLIENT_CERT")
        key = _setting(client_key, "KILN_CLIENT_KEY")
        if bool(cert) != bool(key):
            raise InvalidArgumentError("a client certificate and its key must be given together")
        loaded = cls(
            _header_text(_setting(token, "KILN_TOKEN")),
            _read(ca, "the server's CA"),
            _read(cert, "the client certificate"),
            _read(key, "the client key"),
            _truth(_setting(None if insecure is None else str(insecure), "KILN_INSECURE")),
            (ca, cert, key),
        )
        _check_pem(ca, cert, key)
        return loaded

    def renewed(self) -> Self:
        """With what its files hold now, unless they are in the middle of being replaced."""
        try:
            return self.load(self.token, *self.files, self.insecure)
        except InvalidArgumentError:
            return self


def _setting(given: File | None, variable: str) -> str:
    return os.environ.get(variable, "") if given is None else os.fsdecode(given)


def _header_text(token: str) -> str:
    token = token.removeprefix("\ufeff").strip()
    if not re.fullmatch("[ -~]*", token):
        raise InvalidArgumentError("the token must be one line of printable ASCII")
    return token


def _truth(word: str) -> bool:
    if word.lower() in ("1", "true", "yes", "on"):
        return True
    if word.lower() in ("", "0", "false", "no", "off"):
        return False
    raise InvalidArgumentError(f"insecure (KILN_INSECURE) must be true or false, not {word!r}")


def _read(path: str, what: str) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {what} {path}: {error.strerror}") from None


def _check_pem(ca: str, cert: str, key: str) -> None:
    """gRPC would only say that it cannot connect."""
    for path in filter(None, (ca, cert)):
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except ssl.SSLError:
            raise InvalidArgumentError(f"{path} holds no PEM certificate") from None
    try:
        if cert:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidArgumentError(f"{key} is not the unencrypted PEM key of {cert}") from None
