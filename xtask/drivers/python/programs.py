"""Runs MongoDB's Database Tools, and balde's own."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass
class Tools:
    folder: Path
    uri: str

    def run(self, name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [self.folder / name, f"--uri={self.uri}", *arguments]
        done = subprocess.run(command, capture_output=True, check=False, text=True, timeout=120)
        assert done.returncode == 0, f"{name} failed:\n{done.stderr}"
        return done


def run_balde(binary: str, *arguments: str | Path) -> dict[str, Any]:
    """Returns the report."""
    done = subprocess.run(
        [binary, *arguments, "--json"], capture_output=True, check=False, text=True, timeout=300
    )
    assert done.returncode == 0, f"balde {arguments[0]} failed:\n{done.stdout}{done.stderr}"
    return dict(json.loads(done.stdout))
