"""Whom the dashboard's port admits, and `kiln ui`."""

import json
import os
import re
import socket
import ssl
from pathlib import Path

import pytest

import scripts
from processes import free_port, run_kiln, until
from website import Site, link_to

CALLS = {
    "compile": {"Compile", "Show", "Explain"},
    "launch": {"Measure"},
    "admin": {"List", "Describe", "ShowKernel", "ExplainKernel", "ProfileKernel", "Measure"},
}


@pytest.fixture
def on_tcp(start_daemon):
    def start(*flags, **options):
        address = f"127.0.0.1:{free_port()}"
        return start_daemon("--http", "127.0.0.1:0", *flags, address=address, **options)

    return start


def test_the_page_is_one_document_whose_policy_admits_nothing_else(shared_daemon):
    site = Site(link_to(shared_daemon))
    page, again = site.get("/"), site.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    [nonce] = set(re.findall(r"'nonce-(\w{32})'", policy))
    assert re.findall(r"<(script|style)([^>]*)>", page.text) == [
        (tag, f' nonce="{nonce}"') for tag in ("style", "script")
    ]
    assert nonce not in again.text
    markup = page.text.partition("<script")[0]
    assert all(
        url.startswith(("#", "data:")) for url in re.findall(r'(?:src|href)="(.*?)"', markup)
    )


@pytest.mark.parametrize("flags", [(), ("--http", "127.0.0.1:0")])
def test_a_daemon_on_a_socket_admits_only_the_holder_of_a_ticket(start_daemon, flags):
    daemon = start_daemon("--log-level", "debug", *flags)
    site, latecomer = Site(link := link_to(daemon)), Site(link)
    assert site.authority.startswith("127.0.0.1:")
    assert site.get("/metrics").status == (200 if flags else 404)
    for guess in (None, "0" * 32, site.ticket):
        refusal = Site(link, guess).post("Watch")
        assert (refusal.status, refusal.headers["WWW-Authenticate"]) == (401, "Ticket")
        assert "kiln ui" in refusal.text

    assert site.signed_in().call("Watch")["rights"] == ["compile", "launch", "admin"]
    assert latecomer.redeem().status == 401
    log = daemon.log.read_text()
    assert "Watch" in log and site.ticket not in log and site.secret not in log
    assert Site(link_to(daemon)).authority == site.authority


def test_an_open_daemon_takes_no_call_that_another_sites_page_could_make(on_tcp):
    site = Site(link_to(on_tcp()))
    port = site.authority.partition(":")[2]
    for host in (site.authority, f"localhost:{port}"):
        assert site.post("Watch", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
    for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
        assert site.post("Watch", headers={"Origin": origin}).status == 403
    assert site.post("Watch", headers={"Content-Type": "text/plain"}).status == 400
    preflight = site.request("OPTIONS", "/api/Watch", headers={"Origin": "http://example.test"})
    assert "Access-Control-Allow-Origin" not in preflight.headers

    rebound = {"Host": f"example.test:{port}", "Origin": f"http://example.test:{port}"}
    assert site.post("Watch", headers=rebound).status == 401
    assert site.signed_in().post("Watch", headers=rebound).status == 200


def test_a_bad_request_is_named(shared_daemon):
    site = Site(link_to(shared_daemon)).signed_in()
    for name, body, status, words in [
        ("Compile", "{", 400, "malformed kiln.v1.CompileRequest"),
        ("Compile", '{"sauce": 1}', 400, "sauce"),
        ("Compile", '{"target": "tpu"}', 400, "tpu"),
        ("ShowKernel", '{"key": "../x"}', 400, "64 hexadecimal digits"),
        ("ProfileKernel", json.dumps({"key": "0" * 64}), 404, "evicted"),
    ]:
        answer = site.post(name, body)
        assert answer.status == status and words in json.loads(answer.text)["message"]
    assert site.post("Compile", json.dumps({"target": "x" * (1 << 20)})).status == 413
    assert {site.post(name).status for name in ("Stop", "Run", "Evict", "OpenDashboard")} == {404}


def test_tokens_have_the_same_rights_and_probes_need_no_tls(on_tcp, pki, tmp_path):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text("".join(f'[{r}]\ntoken = "{r}-key"\nrights = ["{r}"]\n' for r in CALLS))
    daemon = on_tcp(
        *pki.daemon_flags,
        *("--tokens", tokens),
        credentials={"server_ca": pki.ca, "token": "launch-key"},
    )
    link = link_to(daemon, "--server-ca", pki.ca, "--token", "compile-key")
    assert re.fullmatch(r"https://127\.0\.0\.1:\d+/", link)

    plain = Site(link, "admin-key")
    assert [plain.get(path).status for path in ("/metrics", "/healthz", "/readyz")] == [200] * 3
    assert (plain.get("/").status, plain.get("/").headers["Location"]) == (307, link)
    assert "HTTPS" in plain.post("Watch").text

    site = Site(link, tls=ssl.create_default_context(cafile=pki.ca))
    assert site.get("/").status == 200
    assert site.post("Watch").headers["WWW-Authenticate"] == "Bearer"
    with daemon.connect() as client:
        client.tensor([1]).numpy()
        for right, allowed in CALLS.items():
            site.secret = f"{right}-key"
            # The gate comes first, so an allowed call only then finds that this is malformed.
            statuses = {name: site.post(name, "{").status for name in set().union(*CALLS.values())}
            assert statuses == {name: 400 if name in allowed else 403 for name in statuses}
            seen = site.call("Watch")
            assert (seen["tenant"], seen["rights"]) == (right, [right])
            assert [s["tenant"] for s in seen["sessions"]] == ["launch"] * (right != "compile")

    tokens.write_text('[other]\ntoken = "other-key"\nrights = ["admin"]\n')
    until(lambda: site.post("Watch").status == 401)


def test_a_client_certificate_names_the_tenant(on_tcp, pki):
    credentials = {
        "server_ca": pki.ca,
        "client_cert": pki.client_cert,
        "client_key": pki.client_key,
    }
    daemon = on_tcp(
        *pki.daemon_flags,
        *("--tls-client-ca", pki.ca),
        credentials=credentials,
    )
    link = link_to(daemon, *(f"--{k.replace('_', '-')}={v}" for k, v in credentials.items()))
    assert "ticket" not in link and Site(link).get("/readyz").status == 200
    assert Site(link).post("Watch").status == 403

    def watch(*certificate):
        tls = ssl.create_default_context(cafile=pki.ca)
        if certificate:
            tls.load_cert_chain(*certificate)
        return Site(link, tls=tls).call("Watch")

    assert watch(pki.client_cert, pki.client_key)["tenant"] == "alice"
    for certificate in (), (pki.other_ca, pki.other_key):
        with pytest.raises((ssl.SSLError, ConnectionError)):
            watch(*certificate)


def test_a_tenants_rate_holds_but_watching_is_free(start_daemon):
    site = Site(link_to(start_daemon("--tenant-rate", "0.001"))).signed_in()
    refusal = until(lambda: (answer := site.post("List")).status != 200 and answer)
    assert refusal.status == 429 and int(refusal.headers["Retry-After"]) > 0
    assert site.post("Watch").status == 200


def test_a_browser_that_leaves_ends_its_compile(start_daemon):
    daemon = start_daemon("--workers", "1")
    site = Site(link_to(daemon)).signed_in()
    daemon.stall(scripts.fill(1))
    body = json.dumps({"source": {"text": scripts.fill(1)}})
    host, port = site.authority.split(":")
    with socket.create_connection((host, int(port))) as browser:
        browser.sendall(
            f"POST /api/Compile HTTP/1.1\r\nHost: {host}\r\nAuthorization: Bearer {site.secret}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        until(lambda: site.call("Watch")["status"]["runningJobs"] == 1)
    until(lambda: daemon.jobs() == 0)


def test_kiln_ui_starts_the_users_daemon_and_keeps_the_ticket_off_command_lines(home, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\nprintf %s "$*" >{opened}.part && mv {opened}.part {opened}\n')
    browser.chmod(0o755)
    expired, recent = home / "kiln-ui-000000.html", home / "kiln-ui-111111.html"
    expired.touch()
    recent.touch()
    os.utime(expired, (0, 0))
    link = run_kiln("ui", env=os.environ | {"BROWSER": str(browser)}).stdout.strip()
    assert recent.exists() and not expired.exists()
    until(opened.exists)
    page = Path(opened.read_text())
    assert page.stat().st_mode & 0o777 == 0o600 and f"url={link}" in page.read_text()
    assert Site(link).signed_in().call("Watch")["status"]["cacheDir"] == str(home / "cache")

    alone = run_kiln("ui", env=os.environ | {"BROWSER": str(tmp_path / "none")})
    assert alone.returncode == 0 and "open the link yourself" in alone.stderr
    assert Site(alone.stdout.strip()).redeem().status == 200
