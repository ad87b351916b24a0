"""Runs MongoDB's Database Tools."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Tools:
    folder: Path
    uri: str

    def run(self, name: str, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        command = [self.folder / name, f"--uri={self.uri}", *arguments]
        done = subprocess.run(command, capture_output=True, check=False, text=True, timeout=120)
        assert done.returncode == 0, f"{name} failed:\n{done.stderr}"
        return done
