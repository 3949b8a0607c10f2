"""The screens that the viewer has to work on, and the checks that every page has to pass on each."""

import itertools
import os
import sys
from pathlib import Path

import pytest

SIZES = {"wide": {"width": 1366, "height": 800}, "narrow": {"width": 390, "height": 780}}
THEMES = ("light", "dark")
AXE = Path(sys.prefix) / "node_modules" / "axe-core" / "axe.min.js"
SERIOUS_FINDINGS = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
    .filter(found => ["serious", "critical"].includes(found.impact))
    .flatMap(found => found.nodes.map(node => `${found.id}: ${node.html.slice(0, 150)} ${node.failureSummary}`))"""
OVERFLOW = "Math.max(...[...document.querySelectorAll('html, main')].map(one => one.scrollWidth - one.clientWidth))"


def use_screen(page, size, theme):
    page.set_viewport_size(SIZES[size])
    page.emulate_media(color_scheme=theme)
    page.screen = (size, theme)


def check_screens(page, name):
    """Check the page as it stands at both widths, in light and dark. Save pictures in $SCREENSHOTS, if it is set."""
    if not AXE.exists():
        pytest.skip("axe-core is not installed: `make test-slow` fetches it with npm")
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text("utf-8"))
    before = page.screen
    for size, theme in itertools.product(SIZES, THEMES):
        use_screen(page, size, theme)
        page.locator(f"html[data-theme={theme}]").wait_for()
        findings = page.evaluate(SERIOUS_FINDINGS)
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{name}-{size}-{theme}.png")
        assert findings == [], (name, size, theme, findings)
        assert page.evaluate(OVERFLOW) == 0, f"{name} scrolls sideways on the {size} screen"
    use_screen(page, *before)
