"""Sources, options and their mistakes."""

import gzip
import pickle

import numpy as np
import pytest

import kiln
import scripts


def test_every_form_of_a_source_has_one_digest(client, tmp_path):
    text = scripts.BASICS
    (tmp_path / "a.py").write_text(text, encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "a.py.gz").write_bytes(gzip.compress(text.encode()))
    forms = [text, text.encode(), gzip.compress(text.encode()), *tmp_path.iterdir()]
    assert {client.digest(form) for form in forms} == {client.compile(text).digest}


def test_a_files_name_is_not_taken_for_a_script(client):
    with pytest.raises(kiln.InvalidArgumentError, match=r"give Path\('kernels/add.py'\)"):
        client.compile("kernels/add.py")
    assert client.digest(scripts.BASICS + "# basics.py") == client.digest(scripts.BASICS)


def test_a_module_describes_its_kernels(basics):
    assert list(basics.kernels) == ["count", "ramp", "scale", "spin", "take"]
    x, by, y = basics["scale"].parameters
    assert (str(x), str(by), x.written, y.written) == (
        "x: float32[n, m]",
        "by: float32",
        False,
        True,
    )
    with pytest.raises(kiln.NotFoundError, match="no kernel 'sacle'; it has scale"):
        basics["sacle"]


def test_errors_cross_process_boundaries(client, basics):
    for call in (lambda: client.compile(scripts.MISTAKE), basics["scale"]):
        with pytest.raises(kiln.Error) as caught:
            call()
        copy = pickle.loads(pickle.dumps(caught.value))
        assert (str(copy), vars(copy)) == (str(caught.value), vars(caught.value))


@pytest.mark.parametrize(
    "source", ["", b"\xff\0\1", "{", "(", "\ud800", gzip.compress(b"x" * 99)[:-9]]
)
def test_what_is_no_module_is_a_compile_error(client, source):
    with pytest.raises(kiln.CompileError):
        client.compile(source)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"target": "abacus"}, "abacus"),
        ({"opt": 0}, "opt"),
        ({"check": "some"}, "check"),
        ({"fast_math": "no"}, "fast_math"),
    ],
)
def test_a_bad_option_is_named(client, options, word):
    with pytest.raises(kiln.InvalidArgumentError, match=word):
        client.compile(scripts.BASICS, **options)


@pytest.mark.parametrize("call", ["explain", "tune", "show", "passes"])
def test_a_mistyped_option_is_refused(client, call):
    with pytest.raises(TypeError, match=r"^no option 'fastmath'; there are .*fast_math"):
        getattr(client, call)(scripts.BASICS, fastmath=True)


def test_options_enter_the_key_with_their_defaults_filled_in(client):
    def key(**options):
        return client.compile(scripts.fill(1), **options)["fill"].key

    assert key() == key(target="llvm", opt=2, check="data") == key(target={"kind": "llvm"})
    others = [key(opt=1), key(check="all"), key(fast_math=True), key(target="interpreter")]
    assert len({key(), *others}) == 5


def test_the_shown_script_compiles_to_the_same_module(client):
    assert client.digest(client.show(scripts.module(scripts.SCALE))) == client.digest(
        scripts.module(scripts.SCALE)
    )
    assert "define " in client.show(scripts.BASICS, "llvm", entry="scale")


def test_an_oversized_source_is_refused_by_the_limits_name(start_daemon):
    with start_daemon("--max-source", "1K").connect() as client:
        with pytest.raises(kiln.LimitError, match="max-source"):
            client.compile(scripts.fill(1) + "#" * 2000)
        y = np.zeros(4, np.int32)
        client.compile(scripts.fill(1))["fill"](y)
        assert y.tolist() == [1] * 4
