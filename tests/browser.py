"""Headless Chromium, which reaches nothing but the page under test."""

import os

from selenium import webdriver

from tests.needs import program

QUIET = "background-networking", "component-update", "sync", "gpu", "quic"


def chromium(width=1280, height=800):
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium", "browser")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = [
        "headless",
        "no-first-run",
        f"window-size={width},{height}",
        *(f"disable-{one}" for one in QUIET),
    ]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver", "browser")))
