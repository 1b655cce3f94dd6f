"""The page in a real browser, from a real server, of nights that really ran on three simulated hosts."""

import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver import Keys

from mlconform.cli import main
from tests.support.browser import Page, emulate, start_chromium
from tests.support.harness import lab_entry
from tests.support.nvml import SimulatedGpus
from tests.support.suite import Suite

HOSTS = {"lab-1": "h100", "lab-2": "rtx4090", "lab-3": "l4"}
# With the newer driver, BERT fails in the middle of a long log.
BREAKS = """
if model == 'bert' and Path(os.environ['SIMULATED_NVML'], 'driver').read_text() == '590.1':
    print('step\\r\\n' * 5000, end='')
    print('\\x1b[31mRuntimeError: CUDA out of memory. <img src=x>\\n' + 'done\\n' * 50, end='')
    sys.exit(1)
"""


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory, nvml_library):
    """The address of the nights 1, 2 and 3. lab-2 breaks on the second, and lab-3 misses the third."""
    root = tmp_path_factory.mktemp("lab")
    outer = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "CUDA_"))}
    suite = Suite(root, lambda: outer | {"MLCONFORM_LOCK_DIR": str(root / "locks")})
    cards = {host: SimulatedGpus(nvml_library, root / host, [gpu]) for host, gpu in HOSTS.items()}
    listed = "".join(f'[host.{host}]\ngpus = ["{gpu}"]\n' for host, gpu in HOSTS.items())
    for night, models in enumerate((["bert"], ["bert"], ["resnet50", "bert", "rgat"]), 1):
        entry = lab_entry(models=models, scenarios=["Offline", "Server"], build=None, harness=BREAKS)
        (root / "lab.toml").write_text(listed + entry)
        runs = [
            suite.start(
                f"--host-name={host}", f"--report-dir={root}/runs-{night}/{host}", env=cards[host].env
            )
            for host in list(HOSTS)[: 2 if night == 3 else 3]
        ]
        assert {run.wait().ret for run in runs} <= {0, 1}
        baseline = [f"--baseline={root}/{night - 1}"] if night > 1 else []
        main(["report", f"{root}/runs-{night}", f"--out={root}/{night}", *baseline])
        cards["lab-2"].set("", driver="590.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=root)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield root, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    with start_chromium() as started:
        yield started


@pytest.fixture
def page(browser, served):
    emulate(browser)
    yield Page(browser).visit(f"{served[1]}/3/")
    assert browser.get_log("browser") == []


def is_open(page, name):
    return page.value(f"document.getElementById('{name}').open")


def boxes(page):
    return page.value(
        "[...document.querySelectorAll('select')].filter((s) => s.value && s.offsetParent).map((s) => s.name)"
    )


def test_a_filter_survives_a_reload_and_can_be_shared(page):
    page.choose(gpu="rtx4090", status="fail")
    address = page.browser.current_url
    for arrive in (page.browser.refresh, lambda: page.visit(address)):
        arrive()
        assert (page.shown(), boxes(page)) == (["fail", "fail"], ["gpu", "status"])


def test_a_filtered_matrix_has_its_own_totals_and_says_when_it_is_empty(page):
    page.choose(model="bert", gpu="rtx4090")
    assert (page.find(".sums").text, page.find("[role=status]").text) == ("2 fail", "2 of 17 cells: 2 fail")
    assert not page.find("#nothing").is_displayed()
    page.choose(status="pass")
    assert page.find("#nothing").text == "No cell matches these filters."


def test_a_log_opens_at_its_evidence_and_back_retraces_each_step(page):
    page.choose(status="fail")
    page.find("td .fail").click()
    assert "failing since 20" in page.find("#panel").text
    assert "driver 580.65.06 to 590.1" in page.find("#panel").text
    page.find("a[aria-label='harness log']").click()
    for _ in range(2):
        page.wait(lambda: page.value("document.querySelector('#log mark')"))
        assert page.find("#log mark").text == "RuntimeError: CUDA out of memory. <img src=x>"
        assert 0 < page.value("document.querySelector('#log mark').getBoundingClientRect().top") < 900
        page.browser.refresh()
    page.browser.back()
    page.wait(lambda: not is_open(page, "log"))
    assert is_open(page, "panel")
    page.browser.back()
    page.wait(lambda: not is_open(page, "panel"))
    assert (page.shown(), boxes(page)) == (["fail", "fail"], ["status"])
    page.browser.forward()
    page.wait(lambda: is_open(page, "panel"))


def test_from_disk_too_the_boxes_and_the_matrix_agree_after_a_log(page, served):
    page.open(served[0] / "3").choose(status="fail")
    page.find("td .fail").click()
    page.find("a[aria-label='harness log']").click()
    page.wait(lambda: page.browser.current_url.endswith("output.log"))
    page.browser.back()
    page.wait(lambda: is_open(page, "panel"))
    assert (page.shown(), boxes(page)) == (["fail", "fail"], ["status"])


def test_closing_a_cell_leaves_no_step_behind(page):
    start = page.browser.current_url
    page.find("#causes summary").click()
    page.find("#causes a").click()
    page.press(Keys.ESCAPE)
    page.wait(lambda: page.browser.current_url == start)
    page.browser.back()
    assert page.browser.current_url == "about:blank"


def test_a_cells_link_means_the_same_cell_on_a_later_night_or_says_that_it_is_gone(page, served):
    page.find("td .pass").click()
    only_tonight = page.browser.current_url
    page.visit(f"{served[1]}/2/").find("td .fail").click()
    title = page.find("#panel h2").text
    assert page.visit(page.browser.current_url.replace("/2/", "/3/")).find("#panel h2").text == title
    page.visit(only_tonight.replace("/3/", "/2/"))
    assert (is_open(page, "panel"), "is not in this report" in page.find("#notice").text) == (False, True)
    assert "only a position" in page.visit(f"{served[1]}/3/#cell-1").find("#panel").text
    assert 'no gpu filter "t4"' in page.visit(f"{served[1]}/3/#gpu=t4").find("#notice").text


def test_show_in_the_matrix_is_a_filter_that_can_be_seen_and_taken_off(page):
    page.find("#causes summary").click()
    page.find("#causes .show").click()
    page.choose(gpu="h100")
    assert (page.shown(), boxes(page)) == ([], ["gpu", "cause"])
    page.choose(cause="All")
    assert page.shown() == ["pass"] * 5


def test_history_needs_no_mouse_and_an_absent_cell_has_the_nights_on_which_it_ran(page):
    page.choose(model="bert", status="absent")
    page.find("td .absent:not([hidden])").send_keys(Keys.ENTER)
    tonight, earlier = page.find(".spells").text.splitlines()
    assert re.fullmatch(r"absent 20\d\d-\d\d-\d\d \d\d:\d\d UTC", tonight)
    assert re.fullmatch(r"pass 20.* UTC to 20.* UTC", earlier)
    page.find("#panel summary").send_keys(Keys.ENTER)
    assert page.find("#panel details").text.count("Throughput") == 2


def test_on_a_phone_no_row_hides_in_a_box(page):
    emulate(page.browser, width=380, height=300)
    page.browser.refresh()
    scrolls = "(n) => /auto|scroll/.test(getComputedStyle(n).overflowY) && n.scrollHeight > n.clientHeight"
    assert page.value(f"[...document.querySelectorAll('main *')].filter({scrolls}).length") == 0
