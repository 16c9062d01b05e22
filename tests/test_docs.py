"""Every example in the docs runs as written, apart from `make`, which runs these tests."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pipelines.core.files import write_text
from tests.commands import get_output, write_clips

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SKIPPED_PREFIXES = ("make ", ". .venv", "python -m benchmarks", "git ")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    write_clips(tmp_path)
    shutil.move(tmp_path / "clips", tmp_path / "recordings")
    write_text(
        tmp_path / "logs" / "wave" / "1.csv", "header\n" + "".join(f"{'0,' * 10}{n},2,1,0,9\n" for n in range(9))
    )
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if file_name_match := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / file_name_match[1]).write_text(code)
        elif language == "python":
            subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        elif language == "toml":
            (tmp_path / "millitune.toml").write_text(code)
            assert get_output("tune dbscan --trials 2", tmp_path)
        elif language == "sh":
            assert all(
                get_output(line.split(" # ")[0], tmp_path)
                for line in code.splitlines()
                if not line.startswith(SKIPPED_PREFIXES)
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        linked_page = page.parent / target if target else page
        assert linked_page.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
