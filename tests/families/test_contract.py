"""A likelihood is one file: nothing else knows which family it has."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import pymc_epgig as eg
from pymc_epgig.families import FAMILIES

PACKAGE = Path(eg.__file__).parent
NAMES = set(FAMILIES) | {type(family).__name__ for family in FAMILIES.values()}


def branches(source):
    """Return the lines that compare, look up or flag a family by its name."""
    found = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare():
                parts = [node.left, *node.comparators]
            case ast.Dict(keys=parts) | ast.Call(func=ast.Name(id="isinstance"), args=parts):
                pass
            case ast.MatchValue(value=part) | ast.Subscript(slice=part):
                parts = [part]
            case ast.If(test=part) | ast.IfExp(test=part):
                parts = [part] if isinstance(part, ast.Name | ast.Attribute) else []
            case _:
                continue
        for leaf in (leaf for part in parts if part for leaf in ast.walk(part)):
            words = [getattr(leaf, field, None) for field in ("value", "id", "attr")]
            found += [node.lineno for word in words if isinstance(word, str) and word in NAMES]
    return found


@pytest.mark.parametrize(
    "source",
    [
        'family.name == "gaussian"',
        'family in ("student_t", "other")',
        '{"logistic": 5.0}',
        "isinstance(family, StudentT)",
        "a if design.logistic else b",
    ],
)
def test_the_search_finds_a_branch(source):
    assert branches(source)


def offenders(package):
    """Return the lines with a branch in each file outside ``families``, at any depth."""
    paths = (path.relative_to(package) for path in package.rglob("*.py"))
    found = {
        path.as_posix(): branches((package / path).read_text("utf-8"))
        for path in paths
        if path.parts[0] != "families"
    }
    return {name: lines for name, lines in found.items() if lines}


def test_the_search_reaches_every_depth(tmp_path):
    names = {"top.py", "em/one.py", "em/solver/one.py", "em/families/one.py"}
    for name in names | {"families/one.py"}:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('family.name == "cox"', "utf-8")
    assert offenders(tmp_path).keys() == names


def test_no_code_outside_families_asks_which_family_it_has():
    assert not offenders(PACKAGE)


def test_the_family_in_the_manual_works_once_registered(monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "architecture.md").read_text("utf-8")
    source = re.search(r"## Adding a likelihood.*?```python\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "new_family.py").write_text(source, "utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(FAMILIES, "exponential", __import__("new_family").Exponential())

    rng = np.random.default_rng(0)
    X, offset = rng.standard_normal((1000, 3)), rng.uniform(1, 4, 1000)
    y = rng.exponential(np.exp(offset + X @ [1, -0.5, 0.7]))
    gamma = sm.families.Gamma(sm.families.links.Log())
    peer = sm.GLM(y, sm.add_constant(X), gamma, offset=offset).fit(tol=1e-12, scale=1.0)
    fit = eg.EPGIGRegressor(family="exponential", strength=1e-9, concavity=0)
    assert_allclose(fit.fit(X, y, offset=offset).predict(X, offset=offset), peer.mu, rtol=1e-6)
    model = eg.build_model(X, y, family="exponential", offset=offset)
    coef = eg.sample(model, draws=500, chains=2, random_seed=1)["posterior"]["coef"]
    assert_allclose(coef.mean(["chain", "draw"]), peer.params[1:], atol=0.01)
    assert_allclose(coef.std(["chain", "draw"]), peer.bse[1:], rtol=0.15)
    with pytest.raises(ValueError, match="y must be positive: it is -1 in row 0"):
        fit.fit(X, np.append(-1, y[1:]))
