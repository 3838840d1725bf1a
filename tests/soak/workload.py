"""Kernels whose every result can be checked, and the things that clients do with them."""

import numpy as np

import kiln
import scripts
from processes import run_kiln

MODULUS = 1_000_003
# The exit codes of `kiln` for a bad file and for mistakes in a source, which no fault excuses.
CALLERS_MISTAKES = (2, 3)


class CommandError(Exception):
    """`kiln` failed, and said why."""


def source(number):
    """A kernel that no other number's can pass for, and whose result tells how often it ran."""
    return scripts.module(f"""\
@T.prim_func(s_tir=True)
def stir(x: T.Buffer((n,), "int64"), times: T.int64):
    for i in T.parallel(n):
        for t in range(times):
            x[i] = (x[i] * 2 + {number}) % {MODULUS}
""")


def check(result, x, number, times):
    power = pow(2, times, MODULUS)
    expected = (x * power + number * (power - 1)) % MODULUS
    assert np.array_equal(result, expected), f"kernel {number} gave a wrong result"


class User:
    """One client. Each operation checks its result, and returns the origin of its kernel."""

    def __init__(self, addresses, random, directory):
        self._addresses = addresses
        self._random = random
        self._directory = directory
        self._client = None

    def close(self):
        """The next operation connects again."""
        if client := self._client:
            self._client = None
            client.close()

    def launch(self, number):
        return self._call(self._compile(number)["stir"], number, self._input(100), times=1)

    def long_launch(self, number):
        return self._call(self._compile(number)["stir"], number, self._input(64), times=200_000)

    def large_launch(self, number):
        return self._call(self._compile(number)["stir"], number, self._input(500_000), times=1)

    def open_handle(self, number):
        """Through a new connection, and so perhaps on another daemon."""
        handle = self._compile(number).handle
        self.close()
        return self._call(self._connected().open(handle)["stir"], number, self._input(100), times=1)

    def pipeline(self, number):
        kernel, x = self._compile(number)["stir"], self._input(1000)
        tensor = self._client.tensor(x)
        for _ in range(20):
            kernel.enqueue(tensor, 1)
        check(tensor.numpy(), x, number, times=20)
        return kernel.origin

    def command(self, number):
        """Through the C++ client."""
        script, given, made = (self._directory / name for name in ("stir.py", "x.npy", "y.npy"))
        script.write_text(source(number))
        np.save(given, x := self._input(100))
        made.unlink(missing_ok=True)
        done = run_kiln(
            "run", script, f"x={given}", "times=1", "-o", made, "--address", self._address()
        )
        assert done.returncode >= 0 and done.returncode not in CALLERS_MISTAKES, done
        if done.returncode:
            raise CommandError(done.stderr)
        check(np.load(made), x, number, times=1)

    def _address(self):
        return ",".join(self._random.permutation(self._addresses))

    def _connected(self):
        self._client = self._client or kiln.connect(self._address())
        return self._client

    def _compile(self, number):
        return self._connected().compile(source(number))

    def _input(self, size):
        return self._random.integers(MODULUS, size=size)

    def _call(self, kernel, number, x, times):
        result = x.copy()
        try:
            kernel(result, times)
        except kiln.Error:
            assert np.array_equal(result, x), "a failed launch changed its array"
            raise
        check(result, x, number, times)
        return kernel.origin


OPERATIONS = (
    User.launch,
    User.long_launch,
    User.large_launch,
    User.open_handle,
    User.pipeline,
    User.command,
)
