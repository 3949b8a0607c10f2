"""Makes docs/viewer.png: the demo's cause on its line, beside its patch. It needs Pillow and Chromium."""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "viewer.png"
BLACKBOX = [sys.executable, "-m", "blackbox_cli"]


def take_picture(address: str) -> None:
    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    flags = ["--disable-lcd-text"]  # text without coloured edges makes a smaller file
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 722}, color_scheme="light")
        page.goto(address)
        page.locator(".fix .put-in").wait_for()
        # The bar names the store by its whole path, which here is that of a temporary folder.
        page.locator(".store").evaluate("node => node.replaceChildren()")
        Image.open(io.BytesIO(page.screenshot())).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(PICTURE)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"BLACKBOX_DIR": f"{folder}/.blackbox"}
        demo = json.loads(subprocess.check_output([*BLACKBOX, "demo", "--json"], cwd=folder, env=environment))
        command = [*BLACKBOX, "ui", "--port", "0", "--json"]
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout
                url = json.loads(server.stdout.readline())["url"]
                take_picture(f"{url}#/runs/{demo['run']['id']}?tab=findings")
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
