"""Drives index.html in a real browser."""

import pytest
from selenium.webdriver import Keys

from mlconform.records import STATUSES, StageRecord
from mlconform.report import load_run, merge, publish
from tests.support.browser import CHIPS, Page, emulate, start_chromium
from tests.support.reports import cell, lab_night, run, save, with_text_everywhere
from tests.support.suite import CHECKOUT

# The lowest contrast between the text of any chip and what is behind it, as WCAG reckons it.
CONTRAST = rf"""
const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((value) => value / 255)
  .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4))
  .reduce((sum, value, index) => sum + value * [0.2126, 0.7152, 0.0722][index], 0.05);
const behind = (node) => {{
  const colour = getComputedStyle(node).backgroundColor;
  return colour.startsWith("rgba") ? behind(node.parentNode) : colour;
}};
return Math.min(...{CHIPS}.map((chip) => {{
  const ratio = luminance(getComputedStyle(chip).color) / luminance(behind(chip));
  return Math.max(ratio, 1 / ratio);
}}));
"""


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as started:
        yield started


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    report = merge([save(lab_night(12), root / "in")], root / "out")
    publish(report, root / "out", baseline=lab_night(11), history=[lab_night(day) for day in range(1, 11)])
    return root / "out"


@pytest.fixture
def page(browser, site):
    emulate(browser)
    yield Page(browser).open(site)
    assert browser.get_log("browser") == []  # Errors in the script, and anything that it tried to fetch.


def test_the_first_screen_says_what_works_and_what_broke(page):
    assert page.find("h1").text == "11 of 60 cells need attention; 11 regressed"
    assert "driver 570.86 to 580.65 on lab-2" in page.find("#changes").text
    for selector in ("td .fail", "#changes li:last-child", "#causes summary"):
        assert page.find(selector).rect["y"] < 900
    assert "TensorRT\n10.2.0" in page.find("footer").text
    assert page.value("performance.getEntriesByType('resource')") == []


def test_a_cell_opens_to_its_cause_and_its_log(page):
    page.find("td .fail").click()
    text = page.find("#panel").text
    for words in (
        "regressed",
        "no kernel for SM 89",
        "212: [TRT]",
        "Use release v5.0",
        "41.2 s",
        "Throughput",
    ):
        assert words in text
    assert page.value("[...document.querySelectorAll('.nights .chip')].map((n) => n.classList[1])") == [
        *["pass"] * 11,
        "fail",
    ]
    assert page.value("document.querySelectorAll('.plots circle').length") == 22
    page.find("a[aria-label='build log']").click()
    page.wait(lambda: page.browser.current_url.endswith("build.log"))
    assert page.find("body").text == "build of v41-bert-Offline-rtx4090 on lab-2"


def test_the_rerun_command_is_copied(page):
    page.find("td .fail").click()
    page.find(".copy").click()
    page.wait(lambda: page.find(".copy").text == "Copied")
    page.value("document.getElementById('panel').appendChild(document.createElement('textarea'))")
    page.find("textarea").send_keys(Keys.CONTROL, "v")
    assert page.find("textarea").get_property("value") == "pytest -m 'bert and offline' --gpu=rtx4090"


def test_a_link_opens_a_cell_with_its_figures(page, site):
    assert "844 samples/s" in page.open(site, "#cell-0").find("#panel").text


def test_filters(page):
    page.choose(model="bert", gpu="rtx4090")
    assert page.shown() == ["pass", "pass", "fail", "fail"]
    page.choose(status="needs attention")
    assert (page.shown(), page.find("#shown").text) == (["fail", "fail"], "2 of 60 cells")
    page.find("[type=reset]").click()
    page.wait(lambda: len(page.shown()) == 60)
    page.find("[data-status=known-fail]").click()
    assert page.shown() == ["known-fail"] * 2


def test_one_full_disk_is_one_problem(page):
    page.find(".cause .error").click()
    page.find(".cause[open] .show").click()
    assert page.shown() == ["error"] * 4


def test_the_keyboard_alone_is_enough(page):
    page.press(Keys.TAB, Keys.ENTER)  # The link that skips to the matrix.
    assert page.press(*[Keys.TAB] * 5).accessible_name == "resnet50 Offline on a100 at lab-3: pass"
    chip = page.press(Keys.TAB, Keys.DOWN, Keys.DOWN, Keys.END, Keys.LEFT)
    assert chip.accessible_name == "bert Offline on rtx4090 at lab-2: fail, regressed"
    assert page.press(Keys.ENTER).text == "Close"
    assert page.press(Keys.ESCAPE) == chip


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_statuses_are_legible_and_do_not_rest_on_colour(page, scheme):
    emulate(page.browser, scheme=scheme)
    symbols = page.value(f"{CHIPS}.map((chip) => getComputedStyle(chip, '::before').content)")
    assert len(set(symbols)) == len(STATUSES)
    assert page.browser.execute_script(CONTRAST) >= 4.5
    assert page.find("body").value_of_css_property("color").startswith("rgba(231") is (scheme == "dark")


def test_a_phone_does_not_scroll_sideways(page, site):
    emulate(page.browser, width=380)
    page.open(site)
    assert page.value(
        "[document.documentElement, ...document.querySelectorAll('.scroll')]"
        ".every((node) => node.scrollWidth <= node.clientWidth)"
    )


def test_print_is_light_and_unfolded(page):
    emulate(page.browser, scheme="dark", media="print")
    page.value("dispatchEvent(new Event('beforeprint'))")
    assert "Free space: mlconform prune." in page.find("#causes").text
    assert not page.find("select").is_displayed()
    assert page.find("body").value_of_css_property("color").startswith("rgba(23,")


def test_the_matrix_needs_no_script(page, site):
    page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        assert page.open(site).find("td .fail").text == "fail"
        assert not page.find("#filters").is_displayed()
    finally:
        page.browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})


def test_text_from_logs_stays_text(page, tmp_path):
    text = "\"'></script></style></title><!--<img src=x>{{ 7 * 7 }}"
    publish(with_text_everywhere(text), tmp_path, baseline=run(cell(model=text)))
    page.open(tmp_path).find("td .fail").click()
    assert page.find(".command pre").text == text
    assert page.value("document.images.length") == 0


def test_a_logs_name_is_only_a_name(page, tmp_path):
    (tmp_path / (name := "javascript:void(0) #?.txt")).write_text("the log")
    publish(run(cell("fail", stages={"build": StageRecord(status="fail", log=name)})), tmp_path)
    page.open(tmp_path, "#cell-0").find("#panel a").click()
    page.wait(lambda: page.browser.current_url.endswith(".txt"))
    assert page.find("body").text == "the log"


def test_ten_thousand_cells(page, tmp_path):
    cells = [
        cell(model=f"m{row}", host=f"lab-{column}", stages={}) for row in range(200) for column in range(50)
    ]
    cells[7777].status = "fail"
    publish(run(*cells), tmp_path)
    assert len(page.open(tmp_path).shown()) == 10_000
    page.choose(status="fail")
    assert page.shown() == ["fail"]
    page.find("td .fail").click()
    assert page.find("#panel h2").text == "m155 Offline on h100 at lab-27"


def test_the_first_screen_has_results_and_not_the_models_that_are_lacking(page, tmp_path):
    publish(load_run(CHECKOUT / "tests/report/stored"), tmp_path)
    assert page.open(tmp_path).shown().count("unsupported") == 8
    assert page.find(".lacking").text.startswith("Not offered by builtin (24 unsupported cells): ")
    page.choose(model="rgat")
    assert (page.shown(), page.find("#nothing").is_displayed()) == ([], False)
    page.find(".lacking summary").click()
    page.find(".lacking a[href*=rgat]").click()
    assert "these implementations have it" in page.find("#panel").text
