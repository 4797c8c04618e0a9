import os
import subprocess
import sys
from pathlib import Path


def test_a_build_without_a_compiler_ends_with_one_sentence(tmp_path):
    command = [sys.executable, "setup.py", "-q", "build_ext", "--build-lib", tmp_path, "--build-temp", tmp_path]
    environment = os.environ | {"CXX": str(tmp_path / "absent++")}
    result = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: QUORUM needs a C++17 compiler")
