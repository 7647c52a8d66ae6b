"""The manual's examples run, its guides stay short, and its reference is complete."""

import re
import subprocess
import sys
from importlib import import_module
from inspect import ismodule
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# These are text notebooks, whose cells Sphinx runs.
GUIDES = [ROOT / "docs/quickstart.md", *sorted(ROOT.glob("docs/guides/*.md"))]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_examples_run(page, tmp_path):
    text, code = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        # Blank lines stand for the prose, so that a traceback gives the page's own line numbers.
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    # These two warn about their own use of PyTensor as they load.
    imports = [f"import {name}" for name in ("pymc_extras.prior", "bambi") if name in code]
    strict = ["import warnings", "warnings.simplefilter('error')"]
    script = [*imports, *strict, f"exec(compile({code!r}, {str(page)!r}, 'exec'))"]
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=tmp_path, check=True)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_sphinx_runs_every_example_of_a_guide(page):
    text = page.read_text("utf-8")
    assert text.startswith("---\nfile_format: mystnb\n")
    assert set(re.findall(r"^```(\S+)", text, re.MULTILINE)) <= {"{code-cell}", "sh"}


def test_the_guides_can_be_read_in_an_hour():
    assert sum(len(page.read_text("utf-8").split()) for page in GUIDES) < 9000


@pytest.mark.parametrize("prefix", ["", "priors.", "plots.", "special."])
def test_reference_lists_every_public_name(prefix):
    module = import_module(f"pymc_epgig.{prefix}".rstrip("."))
    listed = re.findall(r"^   ([\w.]+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    names = [name for name in module.__all__ if not ismodule(getattr(module, name))]
    assert [name for name in names if name not in listed and prefix + name not in listed] == []
