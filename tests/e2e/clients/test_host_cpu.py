"""Python finds this CPU's features for itself, and must agree with the C++."""

import re

from checkout import ROOT
from kiln import _linking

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
