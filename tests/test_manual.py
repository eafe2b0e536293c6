import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in {*PAGES, *ROOT.glob("*.md")}:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []


def test_the_readme_lists_every_page_and_messages_name_only_pages_that_exist():
    def named_in(*files):
        return {name for file in files for name in re.findall(r"docs/([\w-]+\.md)", file.read_text())}

    pages = {page.name for page in PAGES[1:]}
    assert named_in(ROOT / "README.md") == pages
    source = [*(ROOT / "functions").rglob("*.py"), *(ROOT / "infra").rglob("*.py"), ROOT / "gpu-warden.toml"]
    assert named_in(*source) <= pages
