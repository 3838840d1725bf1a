"""The dashboard, in Firefox, on real daemons."""

import os

import numpy as np
import pytest
from selenium.webdriver import Keys

import scripts
from arrays import floats
from processes import free_port, run_kiln, temporary_daemon, until
from program_text import LAYERS
from scripts import MATMUL
from website import link_to

MARKUP = "<img src=x onerror=alert(1)></script><b>"

# The least contrast of any text with what lies behind it, and that text.
WORST_CONTRAST = """
const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
const luminance = (colours) => {
  for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
  const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const behind = (e) => (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
const known = new Map();
for (const e of document.querySelectorAll("header *, main *")) {
  if (![...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim())) continue;
  known.set([...behind(e), getComputedStyle(e).color].join("|"), e.textContent);
}
return [...known].map(([key, text]) => {
  const ratio = luminance(key.split("|")) / luminance(key.split("|").slice(0, -1));
  return [Math.max(ratio, 1 / ratio), text];
}).sort((a, b) => a[0] - b[0])[0];
"""


@pytest.fixture(scope="module")
def busy(private_environment):
    """A daemon that has compiled and run a few kernels, with their keys."""
    with temporary_daemon() as daemon, daemon.connect() as client:
        matmul, program = client.compile(MATMUL)["f"], client.compile(LAYERS, opt=1)["main"]
        matmul.time(floats(16, 32), floats(32, 64), floats(16, 64), repeat=20)
        program(floats(4), floats(4))
        unscheduled = client.compile(MATMUL, opt=1)["f"]
        daemon.keys = {"matmul": matmul.key, "main": program.key, "opt1": unscheduled.key}
        yield daemon


def visit(tab, daemon, fragment=None):
    tab.open(link_to(daemon))
    tab.find("h2", "Hit rate")
    if fragment:
        tab.go(fragment)


def test_the_overview_follows_a_daemon_from_empty_to_gone(tab, daemon):
    link = link_to(daemon)
    tab.open(link.partition("#")[0])
    tab.find(".sign-in", "kiln ui")
    tab.open(link)
    tab.find("[aria-label=Sessions] .empty", "No session is open")
    assert "ticket" not in tab.driver.current_url

    with daemon.connect() as client:
        for _ in range(4):
            client.compile(scripts.fill(1))["fill"](np.zeros(4, "int32"))
        tab.find("[aria-label=Launches] strong", "4")
        assert tab.texts("[aria-label='Hit rate'] strong") == ["75%"]
        assert tab.texts("[aria-label=Cache] tbody td:nth-child(2)") == ["3", "0", "0", "1"]
        tab.find("[aria-label=Sessions] td", "local")
        tab.find("[aria-label='Compile time'] .aside", "1 kernel")
    daemon.kill()
    tab.find("#banner", "The daemon does not answer")
    tab.find("#banner button", "Try again")


def test_the_keyboard_alone_finds_a_kernel_and_reads_its_passes(tab, busy, tmp_path):
    key = busy.keys["matmul"]
    environment = os.environ | {"BROWSER": "true", "XDG_RUNTIME_DIR": str(tmp_path)}
    run_kiln("ui", "--address", busy.address, env=environment, check=True)
    [forwarding_page] = tmp_path.glob("*.html")
    tab.open(forwarding_page.as_uri())
    tab.find("h2", "Hit rate")
    tab.press("/")
    until(lambda: tab.run("return document.activeElement.id") == "search")
    assert sorted(tab.texts("a.kernel span")) == ["add", "f", "f", "main", "scale"]
    tab.press("nothing")
    tab.find(".empty", "No kernel matches")
    assert tab.fragment == "#/kernels?q=nothing"
    tab.press(Keys.BACKSPACE * 7, key[:8], Keys.ENTER)
    tab.find(".listing", 'T.sblock("c")')

    tab.press(Keys.TAB, Keys.TAB, Keys.ARROW_RIGHT)
    tab.find(".result", "After schedule")
    assert any("T.vectorized" in line for line in tab.texts("ins.line")) and tab.texts("del.line")
    tab.press(Keys.TAB, Keys.ARROW_DOWN)
    tab.find(".result", "After vectorize")
    assert tab.fragment == f"#/kernels/{key}/passes/vectorize"
    tab.driver.refresh()
    tab.find(".result", "After vectorize")


def test_a_kernels_page_has_its_code_its_launches_and_its_miss(tab, busy):
    visit(tab, busy, f"#/kernels/{busy.keys['matmul'][:10]}/schedule")
    tab.find(".listing", "vectorize ")
    tab.click(".tabs button", "Assembly")
    tab.find(".listing", "kiln_kernel:")
    tab.click(".tabs button", "Launches")
    tab.find(".roofline", "float32 peak")
    sizes, device, runs, _, _, arithmetic, memory = tab.texts(".launches td")
    assert (sizes, device, runs) == ("m=16", "cpu", "20")
    assert "% of " in arithmetic and "FLOP/s" in arithmetic and "% of " in memory

    tab.go(f"#/kernels/{busy.keys['opt1']}/miss")
    tab.find(".prose", "It differs in its opt")
    tab.click(".prose a")
    tab.find(".key", busy.keys["matmul"])

    tab.go(f"#/kernels/{busy.keys['main']}/kernels")
    tab.find("a.kernel", "scale")
    tab.go(f"#/kernels/{'0' * 64}")
    tab.find(".failure", "no entry's id starts with")


def test_the_playground_marks_a_mistake_where_it_is_and_compiles_the_mended_script(tab, daemon):
    visit(tab, daemon, "#/playground")
    tab.click("button", "Compile")
    tab.find(".verdict", "compiled")
    tab.find(".listing", "vectorize ")

    wrong = scripts.function("y: T.Buffer((N,))", "assert N > 0, '🔥é'; y[0] = missing")
    tab.paste(".fields input:not([type])", "N=4, TILE=(4, 8)")
    tab.paste("textarea", wrong.replace("\n", "\r\n"))
    tab.press(Keys.ENTER, holding=Keys.CONTROL)
    tab.click(".mistakes button", "undefined-name")
    assert tab.texts(".editor .line:nth-child(3) mark") == ["missing"]
    tab.press(Keys.DELETE * len("missing"), "2")
    assert tab.texts(".editor mark") == []

    tab.click("option", "cuda:sm_90a")
    tab.click("button", "Compile")
    tab.click(".tabs button", "PTX")
    tab.find(".listing", ".target sm_90a")
    tab.driver.refresh()
    tab.find(".editor", "y[0] = 2")


def test_a_token_signs_in_over_tls_and_what_users_named_stays_text(
    tab, start_daemon, pki, tmp_path
):
    tokens = tmp_path / "tokens.toml"
    tokens.write_text(
        f'["{MARKUP}"]\ntoken = "all"\nrights = ["compile", "launch", "admin"]\n'
        '[serving]\ntoken = "few"\nrights = ["launch"]\n'
    )
    daemon = start_daemon(
        *pki.daemon_flags,
        *("--tokens", tokens),
        address=f"127.0.0.1:{free_port()}",
        credentials={"server_ca": pki.ca, "token": "all"},
    )
    link = link_to(daemon, "--server-ca", pki.ca, "--token", "few")

    def sign_in(token):
        tab.paste("#token", token)
        tab.press(Keys.ENTER)

    def shows_markup(selector):
        tab.find(selector, MARKUP)
        assert tab.texts("img, b") == []

    tab.open(link + "#/kernels")
    sign_in("wrong")
    tab.find(".failure", "no such token")
    sign_in(" few ")
    tab.find(".empty", "needs the right admin")
    tab.click("#sign-out")
    sign_in("all")
    tab.find(".empty", "no kernels yet")

    source = scripts.function("y: T.Buffer((1,))", f"assert y[0] > 0, '{MARKUP}'")
    with daemon.connect() as client:
        kernel = client.compile(source)["f"]
        kernel(floats(1))
        tab.go("#/")
        shows_markup("[aria-label=Sessions] td")
    tab.go(f"#/kernels/{kernel.key}")
    shows_markup(".listing")
    tab.click("button", "Edit in the playground")
    shows_markup(".editor")
    tab.paste("textarea", source.replace("(1,)", f"(1,), '{MARKUP}'"))
    tab.click("button", "Compile")
    shows_markup(".lens")
    refused = "try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; }"
    assert tab.run(refused) == "TypeError"


def test_every_page_fits_a_phone_and_is_legible_in_light_and_dark(tab, busy):
    kernel = f"#/kernels/{busy.keys['matmul']}"
    visit(tab, busy)
    tab.set_width(360)
    for fragment, last_part in [
        ("#/", ".buckets"),
        ("#/kernels", "a.kernel"),
        (f"{kernel}/passes", "ins.line"),
        (f"{kernel}/launches", ".roofline"),
        ("#/playground", ".editor"),
    ]:
        tab.go(fragment)
        tab.find(last_part)
        assert tab.run("return document.documentElement.scrollWidth <= innerWidth"), fragment
        backgrounds = set()
        for _ in "light", "dark":
            ratio, text = tab.run(WORST_CONTRAST)
            assert ratio >= 4.5, text
            backgrounds.add(tab.run("return getComputedStyle(document.body).backgroundColor"))
            tab.run("document.getElementById('theme').click()")
        assert len(backgrounds) == 2
