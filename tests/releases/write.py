"""Have a release write its pickles and results to ``tests/reference``, with what each one says.

From the repository's root, for release 0.2 (d333754) or 0.1 (acfca60)::

    mkdir -p build/release && git archive d333754 pymc_epgig | tar -x -C build/release
    PYTHONPATH=build/release python tests/releases/write.py 0.2

Run a release again only if pandas, xarray or ArviZ can no longer read its own part of a pickle.
"""

import json
import pickle
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import outputs
import pandas as pd
import xarray as xr
from outputs import ITEMS, NUMBERS, REFERENCE, arguments

import pymc_epgig as eg

FACTOR = {"groups": {"u": "junk", "v": "junk"}, "unpenalized": ["age"]}
TERMS = FACTOR | {
    "smooth": ["dose"],
    "missing": "fill",
    "blocks": {"clinical": ["dose", "site"]},
    "random": ["subject"],
}
OPTIONS = {"array": {}, "offset": {}, "factor": FACTOR, "terms": TERMS}
SEARCH = {"strength": [0.2, 0.05, 0.02], "concavity": [0.0, 0.1], "cv": 3}
REFITS = {"cv": 2, "draws": 40, "n_jobs": 1, "random_seed": 0, "progressbar": False}
LIBRARIES = "numpy", "scipy", "pandas", "xarray", "scikit-learn", "arviz-stats"


def simulate(n=66):
    """Return columns of every kind, and a response for each family."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((n, 5)), columns=[*NUMBERS, "gappy"])
    rows["site"] = rng.choice(["north", "east", "west"], n)
    rows["subject"] = [f"s{k % 12}" for k in range(n)]
    rows["offset"] = rng.normal(0, 0.3, n)
    linear = 0.7 * rows["age"] + rows["dose"] ** 2 - 1 + 0.5 * rows["gappy"]
    linear += (rows["site"] == "east") + np.resize(rng.normal(0, 0.7, 12), n)
    latent, rate = linear + rng.logistic(size=n), np.exp(linear / 2 + rows["offset"])
    rows = rows.assign(
        age=50 + 10 * rows["age"],
        gappy=rows["gappy"].mask(np.arange(n) % 7 == 0),
        gaussian=linear + 0.5 * rng.standard_normal(n),
        student_t=linear + 0.5 * rng.standard_t(3, n),
        poisson=rng.poisson(rate),
        negative_binomial=rng.poisson(3 * rate * rng.gamma(2, 0.5, n)),
        logistic=np.where(latent > 0.3, "sick", "healthy"),
        ordinal=np.digitize(latent, [-0.7, 1.3]),
        multinomial=np.take(["b", "a", "c"], np.digitize(latent, [-0.7, 1.3])),
        time=0.01 + rng.exponential(1 / rate),
        event=(rng.random(n) < 0.8).astype(int),
    )
    return rows.round(3)


def run(function, name, rows, **options):
    """Call a function that takes X, y and the family, on the data that a name stands for."""
    X, y, given = arguments(name, rows)
    family, layout = name.split("-")[:2]
    return function(X, y, family=family, **given, **OPTIONS[layout], **options)


def estimate(name, rows, **options):
    X, y, given = arguments(name, rows)
    family, layout = name.split("-")[:2]
    if family == "cox":
        model = eg.EPGIGSurvival
    elif family in ("logistic", "ordinal", "multinomial"):
        model = eg.EPGIGClassifier
    else:
        model = eg.EPGIGRegressor
    if family not in ("gaussian", "logistic", "cox"):
        options["family"] = family
    return model(**OPTIONS[layout], **options).fit(X, y, **given)


def sample(name, rows, **options):
    model = run(eg.build_model, name, rows, **options)
    return eg.sample(model, draws=10, thin=5, chains=2, cores=1, random_seed=0, progressbar=False)


def objects_of_0_1(rows):
    """Yield the name of each kind of object that 0.1 had, and an instance."""
    cauchy = eg.priors.cauchy()
    yield "gaussian-array-default-fit", estimate("gaussian-array", rows)
    yield "gaussian-array-ebic-fit", estimate("gaussian-array", rows, strength="ebic", concavity=1)
    yield "gaussian-array-fixed-fit", estimate("gaussian-array", rows, strength=0.1, concavity=0)
    yield (
        "gaussian-array-cauchy-fit",
        estimate("gaussian-array", rows, prior=cauchy, **SEARCH | {"concavity": 1}),
    )
    for name in "gaussian-factor", "logistic-factor":
        yield f"{name}-fit", estimate(name, rows, **SEARCH)
        yield f"{name}-path", run(eg.em_path, name, rows, strengths=4, concavity=0.1)
        noise = 1.0 if "gaussian" in name else None
        yield f"{name}-map", run(eg.em_map, name, rows, prior=cauchy, noise_variance=noise)
        idata = sample(name, rows)
        yield f"{name}-select", eg.select(idata, max_size=2, **REFITS)
        yield f"{name}-kfold", eg.kfold(idata, **REFITS)
    yield "potts-graph", eg.PottsGraph(concavity=0, cv=2).fit(rows[ITEMS])
    yield "potts-bregman", eg.potts_path(rows[ITEMS], n_times=3, cv=2, random_state=0)
    yield "grouping-pca", eg.FeatureGroupingSparsePCA(2, standardize=True).fit(rows[NUMBERS])
    yield (
        "named-priors",
        {
            "cauchy": cauchy,
            "laplace": eg.priors.laplace(),
            "bridge": eg.priors.bridge(q=1),
            "jeffreys": eg.priors.jeffreys(q=2),
            "epgig": eg.priors.epgig(q=1, gamma=0.5, beta=1, alpha=2),
        },
    )


def objects_of_0_2(rows):
    """Yield those, and the families and terms that 0.2 added."""
    yield from objects_of_0_1(rows)
    yield "default-prior", eg.priors.adaptive()
    yield "gaussian-array-1se-fit", estimate("gaussian-array", rows, strength="1se", concavity=0)
    for family in "gaussian", "logistic", "multinomial", "cox":
        yield f"{family}-terms-fit", estimate(f"{family}-terms", rows, **SEARCH)
    for name in "student_t-factor", "ordinal-factor", "poisson-offset", "negative_binomial-offset":
        yield f"{name}-fit", estimate(name, rows, **SEARCH)
    yield "cox-offset-fit", estimate("cox-offset", rows, **SEARCH)
    X, y, _ = arguments("ordinal-terms", rows)
    terms = {"family": "ordinal", "smooth": ["dose"], "missing": "fill"}
    yield "ordinal-curve-path", eg.em_path(X.drop(columns="subject"), y, strengths=4, **terms)
    for name in "gaussian-terms", "cox-terms":
        idata = sample(name, rows)
        yield f"{name}-select", eg.select(idata, max_size=2, **REFITS)
        yield f"{name}-kfold", eg.kfold(idata, **REFITS)


def results_of_0_2(rows):
    """Yield the name of each result to save in format 2, and the result."""
    priors = {"other": eg.priors.laplace()}
    for name, options in ("gaussian-terms", {"prior": priors}), ("cox-terms", {}):
        idata = sample(name, rows, **options)
        yield name, idata
        yield f"{name}-bare", eg.without_data(idata, keep_levels=True)
    yield "cox-terms-submodel", eg.select(idata, **REFITS).resize(4).submodel
    for name in "multinomial-terms", "ordinal-factor", "negative_binomial-offset":
        yield name, sample(name, rows)


def write_json(path, entries):
    """Write a mapping with an entry on each line, and ten digits in each number."""
    entries = json.loads(json.dumps(entries), parse_float=lambda text: float(f"{float(text):.10g}"))
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def main(release):
    if Path(eg.__file__).is_relative_to(REFERENCE.parents[1] / "pymc_epgig"):
        sys.exit("This is the working tree's package. Put the release first on PYTHONPATH.")
    if not (REFERENCE / "rows.csv").exists():
        simulate().to_csv(REFERENCE / "rows.csv", index=False)
    rows, folder = outputs.read_rows()[0], REFERENCE / f"release_{release}"
    folder.mkdir(exist_ok=True)
    write_json(folder / "libraries.json", {name: version(name) for name in LIBRARIES})
    for name, value in {"0.1": objects_of_0_1, "0.2": objects_of_0_2}[release](rows):
        pickled = pickle.dumps(value, protocol=5)
        (folder / f"{name}.pickle").write_bytes(pickled)
        write_json(folder / f"{name}.json", outputs.pickle_outputs(name, pickle.loads(pickled)))
    for name, idata in results_of_0_2(rows) if release == "0.2" else ():
        idata.to_netcdf(path := folder / f"{name}.nc")
        write_json(folder / f"{name}.json", outputs.result_outputs(name, xr.load_datatree(path)))


if __name__ == "__main__":
    main(sys.argv[1])
