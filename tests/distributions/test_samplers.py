import subprocess
import sys
from pathlib import Path


def test_every_sampler_and_backend():
    # Once JAX has started, no other test in the process could fork safely.
    checks = Path(__file__).with_name("sampler_checks.py")
    result = subprocess.run(
        [sys.executable, "-m", "pytest", checks], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
