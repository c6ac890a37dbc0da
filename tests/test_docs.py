import re
from pathlib import Path

import pytest

from docs import settings_tables
from scalegcl import config
from scalegcl.methods.registry import METHODS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_every_setting_is_documented_by_its_own_help():
    text = settings_tables.PAGE.read_text()
    assert text == settings_tables.page(), "run python docs/settings_tables.py"
    assert not [key for method in METHODS for key in config.known_keys(method) if f"| `{key}` |" not in text]
    assert "| None |" not in text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
                for title in re.findall(r"(?m)^#+ (.*)", target.read_text())
            ]
