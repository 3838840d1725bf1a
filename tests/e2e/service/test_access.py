"""TLS, client certificates, tokens and rights, for the Python client and the command alike."""

import json
import os
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kiln
import scripts
from certificates import make_certificates
from processes import PATIENCE, free_port, run_kiln, temporary_daemon

RIGHTS = ("compile", "launch", "admin")


def token(right):
    return f"secret-of-the-{right}-tenant"


def flags(credentials):
    return [f"--{name.replace('_', '-')}={value}" for name, value in credentials.items()]


def assert_served(address, **credentials):
    with kiln.connect(address, **credentials) as client:
        assert client.tensor([7]).numpy() == [7]
    result = run_kiln("status", "--address", address, *flags(credentials))
    assert (result.returncode, result.stderr) == (0, "")


def assert_refused(address, error, code, words, **credentials):
    """Returns all that the two clients said."""
    with pytest.raises(error, match=words) as caught:
        kiln.connect(address, **credentials)
    result = run_kiln("status", "--address", address, *flags(credentials))
    assert result.returncode == code
    assert result.stderr.startswith("kiln: ") and words in result.stderr
    said = str(caught.value) + result.stderr
    assert "failed to connect to all addresses" not in said
    return said


@pytest.fixture(scope="module")
def secured(pki, private_environment, tmp_path_factory):
    """A daemon behind TLS, with a token for each right."""
    tokens = tmp_path_factory.mktemp("secured") / "tokens.toml"
    tokens.write_text("".join(f'[{r}]\ntoken = "{token(r)}"\nrights = ["{r}"]\n' for r in RIGHTS))
    with temporary_daemon(
        *pki.daemon_flags,
        *("--tokens", tokens),
        address=f"127.0.0.1:{free_port()}",
        credentials={"server_ca": pki.ca, "token": token("admin")},
    ) as daemon:
        yield daemon


@pytest.fixture
def trusting(pki, monkeypatch):
    monkeypatch.setenv("KILN_SERVER_CA", str(pki.ca))


def test_a_certificate_is_checked_against_the_name_as_given(secured, pki):
    for host in ("127.0.0.1", "localhost"):
        address = secured.address.replace("127.0.0.1", host)
        assert_served(address, server_ca=pki.ca, token=token("launch"))
    # The same socket, by a name that the certificate lacks.
    other_name = secured.address.replace("127.0.0.1", "127.1")
    assert_refused(other_name, kiln.UnavailableError, 5, "another name", server_ca=pki.ca)


def test_a_mismatch_of_transport_says_what_to_change(secured, pki, start_daemon):
    plain = start_daemon(address=f"127.0.0.1:{free_port()}")
    assert_refused(secured.address, kiln.UnavailableError, 5, "not trusted", server_ca=pki.other_ca)
    assert_refused(secured.address, kiln.UnavailableError, 5, "if it speaks TLS")
    assert_refused(plain.address, kiln.UnavailableError, 5, "not speak TLS", server_ca=pki.ca)


def test_mutual_tls_admits_only_the_cas_clients(pki, start_daemon, trusting):
    alice = {"client_cert": pki.client_cert, "client_key": pki.client_key}
    stranger = {"client_cert": pki.other_ca, "client_key": pki.other_key}
    daemon = start_daemon(
        *pki.daemon_flags,
        *("--tls-client-ca", pki.ca),
        address=f"127.0.0.1:{free_port()}",
        credentials=alice,
    )
    assert_served(daemon.address, **alice)
    assert_refused(daemon.address, kiln.UnavailableError, 5, "want a client certificate")
    assert_refused(daemon.address, kiln.UnavailableError, 5, "not trust the client", **stranger)


def test_an_unusable_file_is_named(secured, pki, tmp_path):
    (tmp_path / "empty").touch()
    for words, credentials in [
        ("absent.pem: No such file", {"server_ca": tmp_path / "absent.pem"}),
        ("Is a directory", {"server_ca": tmp_path}),
        ("empty holds no PEM certificate", {"server_ca": tmp_path / "empty"}),
        ("client.key holds no PEM certificate", {"server_ca": pki.client_key}),
        ("given together", {"client_cert": pki.client_cert}),
        ("server.key is not the", {"client_cert": pki.client_cert, "client_key": pki.server_key}),
    ]:
        assert_refused(secured.address, kiln.InvalidArgumentError, 2, words, **credentials)


def test_credentials_work_as_editors_save_them(secured, pki, tmp_path, monkeypatch):
    saved = tmp_path / "ca.pem"
    saved.write_text(pki.ca.read_text(), encoding="utf-8-sig", newline="\r\n")
    monkeypatch.setenv("KILN_SERVER_CA", str(saved))
    monkeypatch.setenv("KILN_TOKEN", f"\ufeff{token('launch')}\r\n")
    assert_served(secured.address)


def test_a_bad_token_is_refused_and_never_echoed(secured, trusting):
    assert_refused(secured.address, kiln.AuthenticationError, 6, "token")
    for error, code, bad in [
        (kiln.AuthenticationError, 6, "hunter2"),
        (kiln.InvalidArgumentError, 2, "hunter2\r\nkiln-client: other"),
        (kiln.InvalidArgumentError, 2, "hunter2é"),
    ]:
        assert "hunter2" not in assert_refused(secured.address, error, code, "token", token=bad)


@pytest.mark.parametrize("right", RIGHTS)
def test_each_right_allows_its_own_calls_alone(secured, trusting, right, tmp_path):
    source = tmp_path / "fill.py"
    source.write_text(scripts.fill(3))
    with kiln.connect(secured.address, token=token("compile")) as client:
        handle = client.compile(source).handle

    for needs, words in [
        ("compile", ["compile", source]),
        ("launch", ["run", handle]),
        ("admin", ["cache", "ls"]),
    ]:
        result = run_kiln(*words, "--address", secured.address, "--token", token(right), "--json")
        assert result.returncode == (0 if needs == right else 6), result.stderr
        assert needs == right or json.loads(result.stdout)["error"]["request_id"] in result.stderr

    with kiln.connect(secured.address, token=token(right)) as client:
        for needs, use in [
            ("compile", lambda: client.compile(source)),
            ("launch", lambda: client.open(handle)["fill"](np.zeros(4, np.int32))),
        ]:
            if needs == right:
                use()
                continue
            with pytest.raises(kiln.PermissionDeniedError, match=needs) as caught:
                use()
            assert pickle.loads(pickle.dumps(caught.value)).request_id


def test_doctor_skips_what_a_token_may_not_do(secured, trusting):
    result = run_kiln("doctor", "--address", secured.address, "--token", token("compile"))
    assert result.returncode == 0, result.stdout
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "ok connection TLS, with a token" in lines
    assert any(line.startswith("skipped launch") for line in lines)


@pytest.mark.parametrize("client", ["python", "command"])
@pytest.mark.parametrize(("insecure", "first_bytes"), [("0", b"\x16\x03"), ("1", b"PR")])
def test_beyond_loopback_plain_text_needs_insecure(client, insecure, first_bytes, monkeypatch):
    monkeypatch.setenv("KILN_TOKEN", token("admin"))
    monkeypatch.setenv("KILN_INSECURE", insecure)
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        # No loopback address, though the kernel takes it to this socket.
        address = f"0.0.0.0:{server.getsockname()[1]}"
        if client == "python":
            pool.submit(kiln.connect, address)
        else:
            pool.submit(run_kiln, "status", "--address", address)
        server.settimeout(PATIENCE)
        with server.accept()[0] as connection:
            assert connection.recv(2) == first_bytes


def test_the_users_daemon_needs_no_credentials(home, monkeypatch):
    monkeypatch.setenv("KILN_SERVER_CA", os.devnull)
    with kiln.connect() as client:
        assert client.status().pid
    assert run_kiln("ops", "exp").returncode == 0


def test_a_client_reconnects_with_its_renewed_certificate(start_daemon, tmp_path):
    current, renewed = make_certificates(tmp_path / "now"), make_certificates(tmp_path / "next")
    daemon = start_daemon(
        *current.daemon_flags,
        *("--tls-client-ca", current.ca),
        address=f"127.0.0.1:{free_port()}",
        credentials={
            "server_ca": current.ca,
            "client_cert": current.client_cert,
            "client_key": current.client_key,
        },
    )
    with daemon.connect() as client:
        for file in renewed.ca.parent.iterdir():
            file.replace(current.ca.parent / file.name)
        daemon.restart()
        assert client.status().pid == daemon.pid
