"""The wheel's `kiln` and `kilnd` commands, which become the native programs beside this file.

It is installed as `kiln_native`, outside the `kiln` package, so that a command imports no NumPy.
"""

import os
import signal
import sys


def _become(name: str) -> None:
    # Python ignores these, and exec would pass that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "bin", name)
    os.execv(program, [program, *sys.argv[1:]])


def kiln() -> None:
    _become("kiln")


def kilnd() -> None:
    _become("kilnd")
