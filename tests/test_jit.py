import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core import event

from pymc_epgig._runtime import jit

HEADER = "from scratch._runtime.jit import kernel\n"
CALL = "from scratch.caller import outer; print(outer(), len(outer.stats.cache_hits))"


class Scratch:
    """A package with a kernel that calls one in another file, and a third that stands apart."""

    def __init__(self, root):
        self.root, self.package = root, root / "scratch"
        (self.package / "_runtime").mkdir(parents=True)
        shutil.copy(jit.__file__, self.package / "_runtime")
        (self.package / "caller.py").write_text(
            f"{HEADER}from scratch.callee import inner\n@kernel\ndef outer(): return inner()\n"
        )
        (self.package / "apart.py").write_text(f"{HEADER}@kernel\ndef alone(): return 0\n")
        self.release(1)

    def release(self, value):
        (self.package / "callee.py").write_text(f"{HEADER}@kernel\ndef inner(): return {value}\n")

    def run(self, program):
        env = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(self.root / "user")}
        command = [sys.executable, "-B", "-c", program]
        done = subprocess.run(command, cwd=self.root, env=env, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        self.errors = done.stderr
        return done.stdout.split()


@pytest.fixture
def scratch(tmp_path):
    return Scratch(tmp_path)


def test_an_edit_recompiles_its_callers_and_nothing_else(scratch):
    program = (
        f"{CALL}; from scratch.apart import alone; alone(); print(len(alone.stats.cache_hits))"
    )
    assert scratch.run(program) == ["1", "0", "0"]
    scratch.release(2)
    assert scratch.run(program) == ["2", "0", "1"]


def test_an_upgrade_under_a_live_process_leaves_no_stale_code(scratch):
    # The callee has no cached kernel, so nothing but the import reads its file.
    callee = scratch.package / "callee.py"
    callee.write_text(callee.read_text().replace("@kernel", "@kernel(cache=False)"))
    key = "from scratch._runtime.jit import source_digest; print(source_digest('scratch.caller'))"
    upgrade = (
        "import pathlib, scratch.callee; file = pathlib.Path(scratch.callee.__file__); "
        "file.write_text(file.read_text().replace('return 1', 'return 2'))"
    )
    *live, live_key = scratch.run(f"{upgrade}; {CALL}; {key}")
    *later, later_key = scratch.run(f"{CALL}; {key}")
    assert (live, later) == (["1", "0"], ["2", "0"])
    assert live_key != later_key


def test_a_write_that_fails_halfway_leaves_no_stale_code(scratch):
    scratch.run(CALL)
    scratch.release(2)
    # numba writes its index first, and then the machine code.
    scratch.run("""
import contextlib, os
from scratch.caller import outer
def replace(source, target, replace=os.replace):
    if target.endswith(".nbc"):
        raise OSError("No space left on device")
    replace(source, target)
os.replace = replace
with contextlib.suppress(OSError):
    outer()
""")
    assert scratch.run(CALL) == ["2", "0"]


def test_only_the_latest_versions_are_kept(scratch):
    versions = scratch.package / "_runtime" / "__pycache__" / "callee"
    for age in range(5):
        (versions / f"old{age}" / "code").mkdir(parents=True)
        os.utime(versions / f"old{age}", (0, 1e9 - age))
    (folder,) = scratch.run("from scratch.callee import inner; print(inner.stats.cache_path)")
    assert {path.name for path in versions.iterdir()} == {Path(folder).parent.name, "old0", "old1"}


@pytest.mark.skipif(sys.platform != "linux", reason="The user's cache folder is set as on Linux.")
def test_with_no_writable_folder_it_compiles_in_memory_and_says_so_once(scratch):
    # A file in a folder's place stops even the superuser.
    (scratch.package / "_runtime" / "__pycache__").touch()
    (scratch.root / "user").touch()
    assert scratch.run(CALL) == ["1", "0"]
    assert scratch.errors.count("NUMBA_CACHE_DIR") == 1


def test_other_libraries_keep_their_cache_folder():
    from pymc_epgig.special.canonical import draw

    assert jit.source_digest(draw.__module__) in draw.stats.cache_path
    assert os.environ.get("NUMBA_CACHE_DIR", "") == numba.config.CACHE_DIR


def test_only_compiling_our_kernels_is_announced_and_only_once(scratch):
    scratch.run(CALL)
    assert scratch.errors.count("is compiling") == 1
    scratch.run(f"{CALL}; import numba; numba.njit(lambda: 0)()")
    assert scratch.errors == ""


def test_constants_do_not_multiply_the_compilations_of_an_inner_function():
    @jit.inner
    def double(n):
        return 2 * n

    @jit.kernel(cache=False)
    def total():
        return double(1) + double(2) + double(3)

    with event.install_recorder("numba:compile") as recorder:
        assert total() == 12
    names = [e.data["dispatcher"].__name__ for _, e in recorder.buffer if e.is_start]
    assert names.count("double") == 1
