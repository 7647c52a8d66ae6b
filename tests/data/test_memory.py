import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest

import pymc_epgig as eg
from pymc_epgig._runtime import memory
from pymc_epgig._runtime.memory import require_memory


def test_work_beyond_the_memory_is_refused():
    require_memory(1e6, "A small job", "")
    with pytest.raises(MemoryError, match=r"A vast job needs 1,000,000\.0 GB.* Do less\."):
        require_memory(1e15, "A vast job", "Do less.")


@pytest.mark.parametrize("shape", [(20_000, 100), (400, 5000)], ids=["tall", "wide"])
def test_a_model_and_its_sampler_have_one_copy_of_X_each(shape, monkeypatch):
    X = np.random.default_rng(0).standard_normal(shape)
    y, first = X[:, :2].sum(axis=1) + np.random.default_rng(1).normal(size=len(X)), X[0, 0]
    run = {"draws": 2, "tune": 2, "chains": 1, "log_likelihood": False, "progressbar": False}
    # The block draw, the largest move, is made in every transition. A first run compiles it.
    monkeypatch.setattr("pymc_epgig.gibbs.frequencies.BLOCK_SHARE", 1e9)
    eg.sample(eg.build_model(X, y), random_seed=3, **run)
    tracemalloc.start()
    model = eg.build_model(X, y)
    stored = eg.sample(model, random_seed=3, **run)["constant_data"]["X"].to_numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.6 * X.nbytes + 48 * min(shape) ** 2
    # The result shares the model's copy, which neither it nor the caller can change.
    X[0, 0] = 99.0
    assert model["X"].get_value(borrow=True)[0, 0] == first
    model.set_data("X", X)
    assert stored[0, 0] == first and not stored.flags.writeable


V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"
OLD, NEW = "memory.limit_in_bytes", "memory.max"
LIMIT, MORE, NO_LIMIT = 400_000_000, 900_000_000, 2**63 - 4096


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files"),
    [
        ("0::/", "/", V2, {NEW: LIMIT}),
        ("0::/a/b/c", "/", V2, {f"a/{NEW}": LIMIT, f"a/b/{NEW}": MORE, f"a/b/c/{NEW}": "max"}),
        ("0::/a/b:c", "/", V2, {f"a/{NEW}": MORE, f"a/b:c/{NEW}": LIMIT, f"other/{NEW}": 1}),
        ("4:memory:/docker/id", "/docker/id", V1, {OLD: LIMIT}),
        (
            "4:memory:/job/step\n3:cpu,cpuacct:/other\n0::/other",
            "/",
            V1,
            {OLD: NO_LIMIT, f"job/{OLD}": LIMIT, f"job/step/{OLD}": NO_LIMIT, f"other/{OLD}": 1},
        ),
    ],
    ids=["v2 container", "v2 ancestor", "v2 own", "v1 container", "v1 ancestor"],
)
def test_a_control_group_limits_the_memory(tmp_path, monkeypatch, membership, root, kind, files):
    point = tmp_path / "mounted"
    for name, value in files.items():
        (point / name).parent.mkdir(parents=True, exist_ok=True)
        (point / name).write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {root} {point} rw shared:4 - {kind}\n"
    )
    monkeypatch.setattr(memory, "_cgroup_limits", partial(memory._cgroup_limits, tmp_path))
    require_memory(299e6, "A job", "")
    with pytest.raises(MemoryError, match=r"301 MB, over the limit of 300 MB .* container"):
        require_memory(301e6, "A job", "")


def test_a_system_without_control_groups_has_no_such_limit(tmp_path):
    assert memory._cgroup_limits(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
def test_a_resource_limit_counts_what_is_in_use():
    program = """
import numpy as np, psutil, resource
from pymc_epgig._runtime.memory import require_memory
reserved = np.empty(10**9, np.uint8)
for kind, usage in (resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"):
    usual = resource.getrlimit(kind)
    resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), usage) + 4 * 10**8, usual[1]))
    require_memory(2e8, "A small job", "")
    try:
        require_memory(5e8, "A job", "")
    except MemoryError as error:
        print(error)
    resource.setrlimit(kind, usual)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "ulimit -v" in printed and "ulimit -d" in printed
