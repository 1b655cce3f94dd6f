"""Headless Chromium, kept off the network."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from tests.support.rigs import require_programs

CHIPS = "[...document.querySelectorAll('.matrix td .chip')]"

_QUIET = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def start_chromium():
    require_programs("chromium", "chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for argument in _QUIET:
        options.add_argument(argument)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


def emulate(browser, *, width=1440, height=900, scheme="light", media="screen"):
    metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    features = [{"name": "prefers-color-scheme", "value": scheme}]
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media, "features": features})


class Page:
    def __init__(self, browser):
        self.browser = browser

    def open(self, folder, fragment=""):
        return self.visit((folder / "index.html").as_uri() + fragment)

    def visit(self, address):
        self.browser.get("about:blank")
        self.browser.get(address)
        return self

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def value(self, expression):
        return self.browser.execute_script(f"return {expression}")

    def shown(self):
        return self.value(f"{CHIPS}.filter((chip) => chip.offsetParent).map((chip) => chip.firstChild.data)")

    def choose(self, **filters):
        for name, value in filters.items():
            Select(self.find(f"select[name={name}]")).select_by_visible_text(value)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()
        return self.browser.switch_to.active_element

    def wait(self, condition):
        WebDriverWait(self.browser, 30).until(lambda _: condition())
