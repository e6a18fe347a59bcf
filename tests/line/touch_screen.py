"""Chromium as a 1024 x 768 touch screen. With PILLGATE_TEST_SCREENS=DIR, it saves each checked screen."""

import os
from pathlib import Path

from selenium.common.exceptions import JavascriptException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from tests.kit import wait_for

WIDTH, HEIGHT, FINGER_PX = 1024, 768, 44
FLAWS = """
const shown = (selector) => [...document.querySelectorAll(selector)].filter((one) => one.checkVisibility());
const isSmall = (box) => Math.min(box.width, box.height) < arguments[0];
return [
  ...shown("a, button, summary, input, select").filter((one) => isSmall(one.getBoundingClientRect())),
  ...shown("html, main").filter((one) => one.scrollWidth > one.clientWidth),
  ...shown("main img:not(#view *, #rejects *)").filter((one) => one.complete && !one.naturalWidth),
].map((one) => one.outerHTML.slice(0, 120));
"""
FIND = """
const found = [...document.querySelectorAll(arguments[0])]
  .filter((one) => one.checkVisibility() && one.textContent.trim().startsWith(arguments[1]));
const one = found.find((one) => one.textContent.trim() === arguments[1]) ?? found[0];
one?.scrollIntoView({ block: "nearest" });
return one?.getBoundingClientRect();
"""


class TouchScreen:
    def __init__(self, browser, url):
        self.browser, self.flaws = browser, {}
        size = {"width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
        browser.get(url)

    def _script(self, script, *arguments):
        try:
            return self.browser.execute_script(script, *arguments)
        except (JavascriptException, StaleElementReferenceException):  # the next screen is loading
            return None

    @property
    def text(self):
        return self._script("return document.readyState === 'complete' && document.body.innerText") or ""

    def shows(self, words, seconds=30):
        try:
            wait_for(lambda: words in self.text, seconds)
        except AssertionError:
            raise AssertionError(f"No {words!r} in: {self.text}") from None

    def count(self, selector):
        return len(self.browser.find_elements(By.CSS_SELECTOR, selector))

    def _finger(self, *points):
        for number, (x, y) in enumerate(points):
            event = {"type": "touchMove" if number else "touchStart", "touchPoints": [{"x": x, "y": y}]}
            self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", event)
        self.browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def drag(self, selector, *shares, words=""):
        box = wait_for(lambda: self._script(FIND, selector, words), 10)
        self._finger(*((box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in shares))

    def touch(self, words="", selector="a, button, summary"):
        self.drag(selector, (0.5, 0.5), words=words)

    def go(self, words="", selector="a, button"):
        """A touch that leads to another screen."""
        self._script("window.isOld = true")
        self.touch(words, selector)
        wait_for(lambda: self._script("return !window.isOld && document.readyState === 'complete'"))

    def tab(self, name):
        self.go(name, "nav a")

    def tap_out(self, field, text):
        """On the screen's own keyboard."""
        self.touch(selector=f"input[name={field}]:not([type=hidden])")
        for sign in text:
            if sign.isupper():
                self.touch("Shift", "#keyboard button")
            self.touch(sign, "#keyboard button")
            if sign.isupper():
                self.touch("Shift", "#keyboard button")

    def fill(self, **fields):
        """As a barcode reader would."""
        for name, text in fields.items():
            field = self.browser.find_element(By.CSS_SELECTOR, f"[name={name}]:not([type=hidden])")
            if field.tag_name == "select":
                Select(field).select_by_value(text)
            else:
                field.clear()
                field.send_keys(text)

    def check(self, name):
        """Notes a target too small for a finger, anything wider than the screen, and the browser's errors."""
        wait_for(
            lambda: self._script(
                "return [...document.images].every((one) => one.complete || one.loading === 'lazy' || one.id)"
            )
        )
        if folder := os.environ.get("PILLGATE_TEST_SCREENS"):
            self.browser.save_screenshot(Path(folder) / f"{name}.png")
        logged = [
            one for one in self.browser.get_log("browser") if one["source"] in ("security", "javascript")
        ]
        if found := self.browser.execute_script(FLAWS, FINGER_PX) + logged:
            self.flaws[name] = found
