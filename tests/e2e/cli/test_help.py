"""What `kiln` and `kilnd` say of themselves: examples, exit codes and completion."""

import contextlib
import functools
import os
import pty
import re
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import scripts
from checkout import ROOT
from processes import PATIENCE, run_kiln


@functools.cache
def output(*command):
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def section(title, *command):
    """The lines under one heading of its help."""
    found = re.search(f"^{title}:\n((?:  .*\n)+)", output(*command, "--help"), re.MULTILINE)
    return [line[2:] for line in found[1].splitlines()] if found else []


def commands(*parent):
    yield parent
    for line in section("SUBCOMMANDS", *parent):
        if not line.startswith(" "):
            yield from commands(*parent, line.split()[0])


def offers(*words):
    return [line.split("\t")[0] for line in output(words[0], "__complete", *words[1:]).splitlines()]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "examples/matmul.py", ".")
    return tmp_path


def test_every_command_has_examples_that_run(folder, home, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")
    Path("renamed.py").write_text(Path("matmul.py").read_text().replace("vi", "row"))
    Path("serve.py").write_text(
        "import kiln, pathlib\nkiln.connect().compile(pathlib.Path('matmul.py'))"
    )
    np.save("a.npy", np.ones((4, 8), np.float32))
    np.save("b.npy", np.ones((8, 2), np.float32))
    found = list(commands("kiln"))
    assert ("kiln", "cache", "import") in found
    # In the order of the help, as `import` reads what `export` wrote.
    for command in found:
        examples = section("EXAMPLES", *command)
        assert examples, f"{command} has none"
        for example in examples:
            assert " ".join(command) in example
            # Those for other shells can only be shown to print their scripts.
            line = re.search("kiln completion (zsh|fish)|^(?!.*(zsh|fish)).*", example)[0]
            result = subprocess.run(["bash", "-ec", line], capture_output=True, timeout=PATIENCE)
            assert result.returncode == 0, (example, result.stderr)


def test_the_daemons_examples_serve(folder, valkey):
    subprocess.run([ROOT / "deploy/make-secrets", "secrets"], check=True, capture_output=True)
    Path("secrets/kilnd.toml").write_text('listen = "127.0.0.1:0"\n')
    examples = section("EXAMPLES", "kilnd")
    assert examples
    for example in examples:
        line = re.sub(r"redis://\S+", valkey.url, re.sub(r"\S+:7433", "127.0.0.1:0", example))
        with subprocess.Popen(shlex.split(line), cwd="secrets", stdout=subprocess.PIPE) as daemon:
            address = daemon.stdout.readline()
            daemon.terminate()
        assert (address[:10], daemon.returncode) == (b"127.0.0.1:", 0), example


def test_each_exit_code_of_kiln_has_its_cause(folder, start_daemon):
    Path("wrong.py").write_text(scripts.MISTAKE)
    Path("fill.py").write_text(scripts.fill(1))
    Path("long.py").write_text(scripts.fill(1) + "#" * 9000)
    daemon = start_daemon("--max-source=8K")
    guarded = start_daemon("--cache-only", "--token=t", credentials={"token": "t"})
    causes = {
        0: ["compile fill.py", "diff fill.py fill.py"],
        1: ["compile fill.py -o /dev/full", "diff fill.py matmul.py"],
        2: ["compile absent.py", "diff fill.py absent.py", "compile", "compile fill.py --bogus"],
        3: ["compile wrong.py", "diff fill.py wrong.py"],
        4: ["run matmul.py A=a.npy B=a.npy"],
        5: [f"{line} --address unix:none" for line in ("status", "diff fill.py fill.py")],
        6: [f"status --address {guarded.address} --token other"],
        7: [f"compile fill.py --address {guarded.address} --token t"],
        8: ["compile long.py", "diff fill.py long.py"],
    }
    np.save("a.npy", np.ones((4, 8), np.float32))
    listed = [int(line[0]) for line in section("EXIT CODES", "kiln") if line[0].isdigit()]
    assert listed == list(causes)
    for code, lines in causes.items():
        for line in lines:
            result = run_kiln(*line.split(), env=os.environ | {"KILN_ADDRESS": daemon.address})
            assert result.returncode == code, (line, result.stderr)


def test_each_exit_code_of_kilnd_has_its_cause(daemon):
    causes = {0: ["--print-address"], 1: ["--listen", daemon.address], 2: ["--workers", "0"]}
    assert [int(line[0]) for line in section("EXIT CODES", "kilnd")] == list(causes)
    for code, flags in causes.items():
        assert subprocess.run(["kilnd", *flags], timeout=PATIENCE).returncode == code


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("complie f.py", "'complie' is none of the commands compile, run, "),
        ("cache list", "'list' is none of the commands ls, stats, "),
        ("cache", "give one of the commands ls, stats, "),
        ("run 9b52ecae1786", "a handle has 64 digits"),
        ("cache show", "ID is required (see `kiln cache show --help`)"),
    ],
)
def test_a_bad_command_line_leads_to_the_right_one(line, words):
    result = run_kiln(*line.split())
    assert result.returncode == 2 and words in result.stderr, result.stderr


def test_help_is_also_a_word():
    assert output("kiln", "help", "cache", "ls") == output("kiln", "cache", "ls", "--help")


def test_completion_offers_each_command_and_flag_of_the_help():
    for command in [*commands("kiln"), ("kilnd",)]:
        flags = re.findall(r"^  (?:-\w,)? +(--[\w-]+)", output(*command, "--help"), re.MULTILINE)
        assert "--help" in flags and set(flags) <= set(offers(*command, "-"))
        assert len(command) == 1 or command[-1] in offers(*command[:-1], "")


def test_the_targets_and_stages_on_offer_are_the_daemons(cli, folder):
    for target in set(offers("kiln", "compile", "--target", "")) - {"cuda"}:
        cli(f"explain matmul.py --target {target}")
    refusals = (cli(f"show matmul.py --stage soup --target {one}", 2) for one in ("cpu", "sim"))
    stages = {stage for one in refusals for stage in re.findall(r"\w+", one.split("it has")[1])}
    assert set(offers("kiln", "show", "--stage", "")) == stages - {"passes"}


@contextlib.contextmanager
def bash_at_a_terminal():
    """Gives a function that types keys, and returns the line that they have made."""
    ours, theirs = pty.openpty()
    environment = os.environ | {"INPUTRC": "/dev/null", "HISTFILE": "/dev/null", "TERM": "dumb"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def type_keys(keys):
        # Ctrl-T is bound below.
        os.write(ours, keys.encode() + b"\x14")
        screen = b""
        while not (line := re.search(rb"<<(?!%)(.*)>>", screen)):
            assert select.select([ours], [], [], PATIENCE)[0], screen
            screen += os.read(ours, 4096)
        return line[1].decode()

    Path("bashrc").write_text(
        'eval "$(kiln completion bash)"\n'
        r"""bind -x '"\C-t": printf "<<%s>>\n" "$READLINE_LINE"; READLINE_LINE='"""
    )
    command = ["bash", "--rcfile", "bashrc", "-i"]
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as shell:
        try:
            yield type_keys
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)


def test_tab_completes_in_bash(folder):
    Path("my input.npy").touch()
    left = "\x02"
    lines = {
        "kiln be\t": "kiln bench ",
        "kiln --address a:1 --json cache ev\t": "kiln --address a:1 --json cache evict ",
        "kiln cache ls --kind k\t": "kiln cache ls --kind kernel ",
        "kiln show mat\t--sta\tlo\t": "kiln show matmul.py --stage lowered ",
        "kiln show --stage=as\t": "kiln show --stage=asm ",
        "kiln show --target cuda:sm_9\t": "kiln show --target cuda:sm_90a ",
        "kiln show --target=cuda:\t8\t": "kiln show --target=cuda:sm_80 ",
        "kiln run --place 'A=S[0], R' mat\t": "kiln run --place 'A=S[0], R' matmul.py ",
        "kiln run matmul.py A=my\t": r"kiln run matmul.py A=my\ input.npy ",
        "kiln run matmul.py --entry mat\t": "kiln run matmul.py --entry mat",
        "kiln compile matmul.py --fast-math --js\t": "kiln compile matmul.py --fast-math --json ",
        "kiln record a.lock -- python mat\t": "kiln record a.lock -- python matmul.py ",
        f"kiln exp --json{left * 7}\t": "kiln explain --json",
        "kilnd --log-f\tt\t--config=mat\t": "kilnd --log-format text --config=matmul.py ",
    }
    with bash_at_a_terminal() as type_keys:
        assert {keys: type_keys(keys) for keys in lines} == lines
