"""Remake docs/slider.png from the default model: `python -m benchmarks.screenshot`."""

import io
import json
import shutil
import subprocess
import sys
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "slider.png"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@contextmanager
def chromium():
    if not CHROMIUM:
        raise FileNotFoundError("There is no chromium on PATH. On Debian: apt install chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser,
    ):
        yield browser


@contextmanager
def slider():
    """The address of `tonesteer slider`, as a user starts it."""
    command = [sys.executable, "-m", "tonesteer", "slider", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield json.loads("".join(islice(server.stdout, 3)))["url"]
        finally:
            server.terminate()


def main():
    with slider() as url, chromium() as browser:
        page = browser.new_page(viewport={"width": 1180, "height": 900}, device_scale_factor=2)
        page.goto(url)
        page.click("#write")
        page.wait_for_selector("#bars i", timeout=600_000)
        page.locator("#strength").fill("-1")
        print(page.inner_text("#replies"))
        top = page.locator("#maker").bounding_box()["y"] - 1
        shot = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": 1180, "height": top})
    # A palette keeps it under 200 kB. This way of choosing one leaves the track smooth.
    picture = Image.open(io.BytesIO(shot)).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=20_000).save(PICTURE, optimize=True)
    print(f"Saved {PICTURE}: {PICTURE.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
