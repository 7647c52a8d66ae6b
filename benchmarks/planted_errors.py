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
from benchmarks.workers import in_parallel

ROOT = Path(__file__).parents[1]
#: The test that must fail, what is wrong, the file, and the text before and after.
Error = tuple[str, str, str, str, str]
#: One test makes all the moves of the random effects, so each of these needs a round to itself.
LEVEL_ERRORS = [
    (
        "half the prior of a correlation",
        "levels/surrogate",
        "-= 2 * layout.shapes",
        "-= 1 * layout.shapes",
    ),
    (
        "too little noise in an exact draw",
        "levels/moves",
        "white[0, j] = rng",
        "white[0, j] = 0.85 * rng",
    ),
    (
        "a trajectory that is never refused",
        "levels/moves",
        "rng.random() < chance",
        "math.isfinite(gain)",
    ),
    (
        "nine tenths of the determinant",
        "levels/surrogate",
        "-= len(own.mode) *",
        "-= 0.9 * len(own.mode) *",
    ),
    (
        "no density of Cox's level",
        "levels/surrogate",
        "weight -= 0.5 * precision",
        "weight -= 0.1 * precision",
    ),
]
ROUNDS: list[list[Error]] = [
    [
        ("sigma", "no Jacobian", "state", "math.log(scales.sigma) - 0.5 *", "-0.5 *"),
        (
            "relocate",
            "no proposal ratio",
            "moves/swaps",
            "ratio -= log_evidence",
            "ratio = -log_evidence",
        ),
        (
            "exchange",
            "no proposal ratio",
            "moves/swaps",
            "current - ratio - rng",
            "current - 0 * ratio - rng",
        ),
        ("scan", "no visit penalty", "moves/scan", "rate < 1, -math.log(rate)", "rate < 1, 0.0"),
        (
            "refresh",
            "no Occam factor",
            "moves/refresh",
            "odds *= proposed *",
            "odds *= 1 + 0 * proposed *",
        ),
        ("conjugate gradients", "no prior noise", "moves/marginal", "+ prior * rng", "+ 0 * rng"),
    ],
    [
        (
            "size",
            "no chance of the choice",
            "moves/scales",
            "-moving[1] / reach if reach",
            "0.0 if reach",
        ),
        ("slab", "s goes astray", "moves/scales", "else beta / new_beta", "else 2 ** (d * d)"),
        ("shape", "no Jacobian of the map", "moves/shape", " + log(own[g])", ""),
        (
            "strong group",
            "no floor",
            "moves/scales",
            "math.log(least / state.eta[g]) / prior.q",
            "-9.0",
        ),
        (
            "block",
            "no determinant",
            "moves/marginal",
            "root > 0, root, noise",
            "root > 0, noise, noise",
        ),
        (
            "mode jump",
            "no prior ratio",
            "moves/collapsed",
            "ratio + proposed.density > current",
            "proposed.density > current",
        ),
        ("surrogate mode jump", "no prior ratio", "moves/collapsed", "", ""),
        (
            "scan",
            "no proposal density",
            "moves/scan",
            "(log_excess(proposal) if mixed else 0.0)",
            "0.0",
        ),
        ("refresh", "half the curvature", "moves/refresh", "0.5 * changes[j]", "0.25 * changes[j]"),
    ],
    [
        (
            "whole",
            "no Jacobian",
            "moves/scales",
            "count * gamma * prior.q",
            "count * (gamma * prior.q - 1)",
        ),
        ("spike", "no Jacobian", "moves/scales", "", ""),
        ("large group", "no Jacobian", "moves/scales", "", ""),
        ("size with sigma", "no Jacobian", "moves/scales", "", ""),
        ("given the rows", "no Jacobian", "moves/scales", "", ""),
        (
            "shape",
            "no Jacobian of the step",
            "moves/shape",
            "ratio += 0.5 * math.log((1",
            "_ = 0.5 * math.log((1",
        ),
        (
            "partial block",
            "the rest stay",
            "moves/collapsed",
            "state.response - c * fit",
            "state.response - fit",
        ),
    ],
    [
        (
            "reshape",
            "no prior ratio",
            "moves/collapsed",
            "proposed.density > marginal",
            "proposed.density > ratio + marginal",
        ),
        ("surrogate reshape", "no prior ratio", "moves/collapsed", "", ""),
        (
            "surrogate scan",
            "the noise stays as drawn",
            "surrogate/metropolis",
            "pull / math.sqrt(surrogate.damping[i])",
            "memory.carried[1, i]",
        ),
        (
            "refresh",
            "no prior of a free column",
            "moves/refresh",
            "(norm + prior.free_sd",
            "(norm + 0.3 * prior.free_sd",
        ),
    ],
    [
        (
            "second batch",
            "a stale slope",
            "surrogate/metropolis",
            "memory.carried[0, i] = slopes[i]",
            "pass",
        )
    ],
    [
        (
            "latents",
            "a wrong order",
            "moves/latents",
            "gamma - m / prior.q",
            "gamma - 0.8 * m / prior.q",
        )
    ],
    [("scan", "a wrong gamma shape", "../families/student_t", "(nu + 1)) / rate", "nu) / rate")],
    [("scan", "no offset in the rows", "../families/logistic", "[i] + offset[i])", "[i])")],
    [
        ("parameters", "no prior", "moves/parameters", "return prior + kernels", "return kernels"),
        ("everything", "no Jacobian", "moves/scales", "density += d - 0.5", "density -= 0.5"),
        (
            "hamiltonian",
            "no prior in the energy",
            "moves/hmc",
            "mass[k] + precision[k] * position[k] ** 2",
            "mass[k]",
        ),
        (
            "rare",
            "a prior too wide",
            "moves/rare",
            "sd * rng.standard_normal()",
            "1.3 * sd * rng.standard_normal()",
        ),
        (
            "exchange of classes",
            "no proposal ratio",
            "moves/swaps",
            "current - ratio - rng",
            "current - 0 * ratio - rng",
        ),
        (
            "surrogate scan",
            "no density of the response",
            "surrogate/metropolis",
            "total -= (state",
            "_ = (state",
        ),
        ("surrogate refresh", "no density of the response", "surrogate/metropolis", "", ""),
        ("surrogate scales", "no density of the response", "surrogate/metropolis", "", ""),
        ("surrogate sweep", "no density of the response", "surrogate/metropolis", "", ""),
        ("surrogate block", "no density of the response", "surrogate/metropolis", "", ""),
    ],
    [
        (
            "hamiltonian after size",
            "a stale eta",
            "sweep",
            "if prior.eta and (hamiltonian or rare):",
            "if prior.eta < 0 and (hamiltonian or rare):",
        ),
        (
            "blocked",
            "sigma ignores the other terms",
            "state",
            "density -= prior.others",
            "_ = prior.others",
        ),
    ],
    [
        ("shape", "no Jacobian of the step's length", "moves/shape", " + math.log(stretch)", ""),
        (
            "memory of the exchange",
            "places are remembered after a swap",
            "moves/swaps",
            "            for g in range(len(tried)):",
            "            for g in range(0):",
        ),
        (
            "resting hamiltonian",
            "its rest depends on a coefficient",
            "sweep",
            "crowding.rest if tuning.hmc.rests else 1",
            "99 if tuning.hmc.rests and abs(state.coef[-1]) > 0.5 else 1",
        ),
    ],
    [
        (
            "density of the fit",
            "one determinant for all classes",
            "moves/given_fit",
            "-fit.shape[1] * np",
            "-np",
        )
    ],
    [
        (
            "given the fit",
            "steps to sparse shapes",
            "moves/given_fit",
            " and _is_dense(state, new.shape)",
            "",
        )
    ],
    *([("levels", *error)] for error in LEVEL_ERRORS),
    [
        (
            "response",
            "half the variance of its noise",
            "surrogate/metropolis",
            "math.sqrt(1 - PERSISTENCE**2)",
            "math.sqrt(1 - PERSISTENCE)",
        ),
        ("tall", "too little noise", "moves/marginal", "mean + noise *", "mean + 0.95 * noise *"),
        ("wide", "too little noise", "moves/marginal", "- noise * rng", "- 0.95 * noise * rng"),
    ],
    [
        (
            "ties",
            "the dying leave too late",
            "../families/risk_sets",
            "return k + 1.0, 1.0",
            "return min(2 * k + 1.0, n_tied), 1.0",
        ),
        (
            "large ties",
            "a block's steps at its start",
            "../families/risk_sets",
            "before + (size + 1) / 2,",
            "before + 1.0,",
        ),
        (
            "strata",
            "a running total spans them",
            "../families/risk_index",
            "(len(times) + 1)) == 0)",
            "(len(times) + 1)) >= 0)",
        ),
        (
            "late entry",
            "one event too early",
            "../families/risk_index",
            "cover(first[late], end",
            "cover(first[late] - 1, end",
        ),
        (
            "far rows",
            "the larger of two logs for their sum",
            "../families/risk_sets",
            "np.logaddexp(first, second) if",
            "max(first, second) if",
        ),
    ],
]
#: What the names of a move's tests hold, unless that is ``alone[move|``.
TESTS = {
    "density of the fit": "test_given_fit.py",
    "memory of the exchange": "test_exchange.py",
    "blocked": "test_blocked.py::",
    "ties": "partial_likelihood[ties",
    **{
        case: f"partial_likelihood[{case}"
        for case in ("large ties", "strata", "late entry", "far rows")
    },
    "response": "test_the_noise_of_the_response",
    "levels": "test_the_chain_has_the_posterior_of_slopes",
}


def source_of(package: Path, module: str) -> Path:
    return package / "gibbs" / f"{module}.py"


def plant(source: str, right: str, wrong: str) -> str:
    """Return a source with an error in it. Without any text, a move shares another's error."""
    if right and source.count(right) != 1:
        raise ValueError(f"The source holds {right!r} {source.count(right)} times, not once.")
    return source.replace(right, wrong)


def own_tests(move: str, tests: list[str]) -> list[str]:
    """Return those of some tests' names that test a move."""
    return [test for test in tests if TESTS.get(move, f"alone[{move}|") in test]


def run_pytest(folder: Path | str, pattern: str, *arguments: str) -> list[str]:
    """Run pytest in a folder, and return what a pattern finds at the start of each line."""
    command = [sys.executable, "-m", "pytest", "-q", "--tb=no", *arguments]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return re.findall(f"^{pattern}", run.stdout, re.MULTILINE)


def failures(errors: list[Error]) -> list[str]:
    """Return the names of their moves' tests that fail with these errors in place."""
    with tempfile.TemporaryDirectory() as folder:
        for name in "pymc_epgig", "tests":
            shutil.copytree(ROOT / name, Path(folder, name))
        shutil.copy(ROOT / "pyproject.toml", folder)
        for _, _, module, right, wrong in errors:
            path = source_of(Path(folder, "pymc_epgig"), module)
            path.write_text(plant(path.read_text("utf-8"), right, wrong), "utf-8")
        tests = run_pytest(folder, "tests/.*::.*", "--collect-only", "tests/gibbs")
        chosen = [test for move, *_ in errors for test in own_tests(move, tests)]
        if not chosen:
            raise ValueError(f"No test was found for the move {errors[0][0]!r}.")
        return run_pytest(folder, "FAILED (.*)", *chosen)


def table(rounds: list[int]) -> Iterator[tuple]:
    yield "move", "planted error", "cases that fail"
    chosen = [ROUNDS[k] for k in rounds] or ROUNDS
    for errors, failed in zip(chosen, in_parallel(failures, chosen), strict=True):
        yield from ((move, error, len(own_tests(move, failed))) for move, error, *_ in errors)


if __name__ == "__main__":
    rows = list(table(list(map(int, sys.argv[1:]))))
    print_table(rows)
    sys.exit(not all(count for *_, count in rows))
