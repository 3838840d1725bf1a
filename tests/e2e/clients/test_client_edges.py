"""Where the clients meet other programs, and each other."""

import asyncio
import json
import os
import re
import socket
from pathlib import Path

import pytest

import kiln
import scripts
from checkout import ROOT
from kiln import _linking
from kiln.v1 import library_pb2
from processes import run_kiln

HOST_CPU = ROOT / "base/host_cpu.h"


def test_python_names_this_cpu_as_the_daemon_does(client):
    # Only the daemon asks Linux for AMX, which it may refuse.
    named = client.status().cpu_target.removesuffix("+amx")
    assert f"cpu:{_linking.own_cpu()}".removesuffix("+amx") == named


def test_python_looks_for_the_features_that_cpp_does():
    def plain(names):
        return {re.sub("[-_]", "", name) for name in names}

    header = HOST_CPU.read_text()
    extensions = [pair for level in _linking._X86_EXTENSIONS.values() for pair in level.items()]
    features = [*_linking._X86_LEVELS, *" ".join(flags for _, flags in extensions).split()]
    assert plain(features) == plain(re.findall(r'__builtin_cpu_supports\("(.*?)"', header))
    assert {name for name, _ in extensions} == set(re.findall(r'\+(\w+)"', header))


def test_the_standard_input_may_be_a_socket(client):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(scripts.BASICS.encode())
        ours.shutdown(socket.SHUT_WR)
        result = run_kiln("fmt", "-", "--address", client.address, stdin=theirs)
    assert result.stdout == client.format(scripts.BASICS)


def test_json_is_utf8_whatever_a_path_holds(tmp_path):
    result = run_kiln("fmt", tmp_path / os.fsdecode(b"\xe9.py"), "--json", errors="replace")
    assert json.loads(result.stdout)["error"]["message"].endswith(
        "\\xe9.py: No such file or directory"
    )


def test_a_timeout_takes_the_units_of_a_budget(cli):
    Path("basics.py").write_text(scripts.BASICS)
    assert cli("run basics.py --entry spin --timeout 50ms --json", 4)["error"]["kind"] == "deadline"


def test_an_asyncio_call_takes_its_objects_by_keyword(shared_daemon):
    async def forget():
        async with kiln.aio.connect(shared_daemon.address) as client:
            return await client.tune(source=await client.compile(scripts.fill(1)), forget=True)

    assert list(asyncio.run(forget())) == ["fill"]


def test_a_stream_that_starts_as_its_client_closes_raises_kilns_error(client):
    channel = client._connection._channel
    client.close()
    with pytest.raises(kiln.UnavailableError, match="closed"):
        next(channel.session(iter(())))
    with pytest.raises(kiln.UnavailableError, match="closed"):
        channel.link(library_pb2.LinkRequest(), print)


@pytest.mark.parametrize("call", ["explain", "tune", "show", "passes"])
def test_a_mistyped_option_is_refused(client, call):
    with pytest.raises(TypeError, match="fastmath"):
        getattr(client, call)(scripts.BASICS, fastmath=True)
