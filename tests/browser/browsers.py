"""Starts a headless browser that is installed with its driver."""

import os
import shutil

#: A browser's names on PATH, and its driver's.
PROGRAMS = {
    "chromium": (("chromium", "chromium-browser", "google-chrome", "chrome"), "chromedriver"),
    "firefox": (("firefox-esr", "firefox"), "geckodriver"),
}
OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
)


def find(variable, *names):
    return os.environ.get(variable.upper()) or next(filter(None, map(shutil.which, names)), None)


def launch(name):
    from selenium import webdriver

    names, driver_name = PROGRAMS[name]
    program, driver = find(name, *names), find(driver_name, driver_name)
    if not (program and driver):
        raise FileNotFoundError(f"needs {name} and {driver_name} on PATH")
    if name == "chromium":
        options, start = webdriver.ChromeOptions(), webdriver.Chrome
        service = webdriver.ChromeService(driver)
        # Containers give Chromium too little shared memory.
        for argument in ("--headless", "--disable-dev-shm-usage", *OFFLINE):
            options.add_argument(argument)
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # it has no sandbox for root
            options.add_argument("--no-sandbox")
    else:
        options, start = webdriver.FirefoxOptions(), webdriver.Firefox
        service = webdriver.FirefoxService(driver)
        options.add_argument("--headless")
    options.binary_location, options.enable_bidi = program, True
    return start(options, service)
