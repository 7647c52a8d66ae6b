"""The notebooks run without a warning, and are stored with clean output."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("*.ipynb")), ids=lambda path: path.stem
)


def check_output(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    errors = [output["text"] for output in outputs if output.get("name") == "stderr"]
    # With an empty cache, the package says that it is compiling.
    assert [line for line in "".join(errors).splitlines() if "is compiling" not in line] == []
    formats = {name for output in outputs for name in output.get("data", {})}
    # Anything else, such as a progress bar's widget, needs a live kernel.
    assert {"image/png"} <= formats <= {"image/png", "text/html", "text/plain"}


def test_runs(path, tmp_path):
    check_output(nbclient.execute(nbformat.read(path, 4), cwd=tmp_path, timeout=900))


def test_is_stored_clean(path):
    notebook = nbformat.read(path, 4)
    check_output(notebook)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 500_000
    assert not re.search(r"is compiling|site-packages|\.py:\d+", path.read_text("utf-8"))
