"""Headless Chromium, which reaches nothing but the page under test."""

import os
import shutil

from selenium import webdriver

from tests.compilers import missing

QUIET = "background-networking", "component-update", "sync", "gpu", "quic"


def chromium(width=1280, height=800):
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not program or not driver:
        missing("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = [
        "headless",
        "no-first-run",
        f"window-size={width},{height}",
        *(f"disable-{one}" for one in QUIET),
    ]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server"]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
