import shutil
import subprocess
import sys

from pymc_epgig import _jit


def test_editing_a_callee_in_another_file_recompiles_its_caller(tmp_path):
    package = tmp_path / "scratch"
    package.mkdir()
    shutil.copy(_jit.__file__, package)
    header = "from scratch._jit import kernel\n"
    (package / "caller.py").write_text(
        f"{header}from scratch.callee import inner\n@kernel\ndef outer(): return inner()\n"
    )
    program = "from scratch.caller import outer; print(outer(), len(outer.stats.cache_hits))"

    def run(value):
        (package / "callee.py").write_text(f"{header}@kernel\ndef inner(): return {value}\n")
        command = [sys.executable, "-B", "-c", program]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]
