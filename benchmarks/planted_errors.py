"""Plant an error in each of the sampler's moves, and check that the move's own test fails.

A copy of the package takes several errors at once, if no test makes two of their moves. Numbers on
the command line pick some of these rounds.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables import print_table

ROOT = Path(__file__).parents[1]
#: The test that must fail, what is wrong, the file, and the text before and after.
type Error = tuple[str, str, str, str, str]
ROUNDS: list[list[Error]] = [
    [
        ("sigma", "no Jacobian", "law", "math.log(scales.sigma) - 0.5 *", "-0.5 *"),
        (
            "relocate",
            "no proposal ratio",
            "swaps",
            "ratio -= log_evidence",
            "ratio = -log_evidence",
        ),
        ("exchange", "no proposal ratio", "swaps", "if ratio + offered >", "if offered >"),
        ("scan", "no visit penalty", "scan", "rate < 1, -math.log(rate)", "rate < 1, 0.0"),
        ("refresh", "no Occam factor", "refresh", "odds *= offered *", "odds *= 1 + 0 * offered *"),
        ("conjugate gradients", "no prior noise", "gaussian", "+ prior * rng", "+ 0 * rng"),
    ],
    [
        (
            "size",
            "no chance of the choice",
            "scales",
            "-moving[1] / reach if reach",
            "0.0 if reach",
        ),
        ("slab", "s goes astray", "scales", "else beta / new_beta", "else 2 ** (d * d)"),
        ("shape", "no Jacobian of the map", "shape", " + log(own[g])", ""),
        ("strong group", "no floor", "scales", "math.log(least / state.eta[g]) / law.q", "-9.0"),
        ("block", "no determinant", "gaussian", "root > 0, root, noise", "root > 0, noise, noise"),
        (
            "leap",
            "no prior ratio",
            "block",
            "ratio + offered.density > current",
            "offered.density > current",
        ),
        ("scan", "no proposal density", "scan", "(log_excess(proposal) if mixed else 0.0)", "0.0"),
        ("refresh", "half the curvature", "refresh", "0.5 * changes[j]", "0.25 * changes[j]"),
    ],
    [
        ("whole", "no Jacobian", "scales", "count * gamma * law.q", "count * (gamma * law.q - 1)"),
        ("spike", "no Jacobian", "scales", "", ""),
        ("large group", "no Jacobian", "scales", "", ""),
        ("size with sigma", "no Jacobian", "scales", "", ""),
        ("given the rows", "no Jacobian", "scales", "", ""),
        (
            "shape",
            "no Jacobian of the step",
            "shape",
            "ratio += 0.5 * math.log((1",
            "_ = 0.5 * math.log((1",
        ),
        (
            "partial block",
            "the rest stay",
            "block",
            "state.response - c * fit",
            "state.response - fit",
        ),
    ],
    [
        (
            "reshape",
            "no prior ratio",
            "block",
            "offered.density > marginal",
            "offered.density > ratio + marginal",
        ),
        ("offered reshape", "no prior ratio", "block", "", ""),
        (
            "offered scan",
            "the noise stays as drawn",
            "correction",
            "pull / math.sqrt(stand_in.tether[i])",
            "stand_in.carried[1, i]",
        ),
        (
            "refresh",
            "no prior of a free column",
            "refresh",
            "(norm + law.free_sd",
            "(norm + 0.3 * law.free_sd",
        ),
    ],
    [("second offer", "a stale slope", "correction", "stand_in.carried[0, i] = slopes[i]", "pass")],
    [("latents", "a wrong order", "latents", "gamma - m / law.q", "gamma - 0.8 * m / law.q")],
    [("scan", "a wrong gamma shape", "../families/student_t", "(nu + 1)) / rate", "nu) / rate")],
    [("scan", "no offset in the rows", "../families/logistic", "[i] + offset[i])", "[i])")],
    [
        ("parameters", "no prior", "parameters", "return prior + kernels", "return kernels"),
        ("everything", "no Jacobian", "scales", "density += d - 0.5", "density -= 0.5"),
        (
            "hamiltonian",
            "no prior at the end",
            "hamiltonian",
            "mass[k] + precision[k] * position[k] ** 2)",
            "mass[k])",
        ),
        (
            "exchange of classes",
            "no proposal ratio",
            "swaps",
            "if ratio + offered >",
            "if offered >",
        ),
        (
            "offered scan",
            "no density of the response",
            "correction",
            "total -= (state",
            "_ = (state",
        ),
        ("offered refresh", "no density of the response", "correction", "", ""),
        ("offered scales", "no density of the response", "correction", "", ""),
        ("offered sweep", "no density of the response", "correction", "", ""),
        ("offered block", "no density of the response", "correction", "", ""),
        ("offered leap", "no density of the response", "correction", "", ""),
    ],
    [
        ("hamiltonian after size", "a stale eta", "sweep", "if law.eta:", "if law.eta < 0:"),
        ("team", "sigma ignores the other terms", "law", "density -= law.others", "_ = law.others"),
    ],
    [
        (
            "team",
            "no determinant of the levels",
            "levels",
            "0.5 * np.log(own /",
            "0.4 * np.log(own /",
        )
    ],
    [("team", "half the prior of a level", "levels", "terms - 0.5 *", "terms - 0.25 *")],
]


def failures(errors: list[Error]) -> list[str]:
    """Return the name of the move behind each test that fails with these errors in place."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "pymc_epgig", "tests":
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        for _, _, module, right, wrong in errors:
            path = Path(folder, "pymc_epgig", "gibbs", f"{module}.py")
            source = path.read_text("utf-8")
            if right and source.count(right) != 1:
                raise ValueError(f"{path.name} must hold {right!r} once.")
            path.write_text(source.replace(right, wrong), "utf-8")
        moves = " or ".join(f"[{move.split()[0]}".replace("[team", "team") for move, *_ in errors)
        command = [sys.executable, "-m", "pytest", "--tb=no", "tests/gibbs"]
        run = subprocess.run([*command, "-k", moves], cwd=folder, capture_output=True, text=True)
    found = re.findall(r"^FAILED .*(?:alone\[([a-z ]+)\||test_(team))", run.stdout, re.MULTILINE)
    return [move or team for move, team in found]


def table(rounds: list[int]) -> Iterator[tuple]:
    yield "move", "planted error", "cases that fail"
    for errors in [ROUNDS[k] for k in rounds] or ROUNDS:
        failed = failures(errors)
        yield from ((move, error, failed.count(move)) for move, error, *_ in errors)


if __name__ == "__main__":
    rows = list(table(list(map(int, sys.argv[1:]))))
    print_table(rows)
    sys.exit(not all(count for *_, count in rows))
