"""Small git repositories to compare in."""

import json
import os
import subprocess
import textwrap
import time
from pathlib import Path

import psutil


def git(folder, *arguments):
    settings = ["user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"]
    command = ["git", *(word for each in settings for word in ("-c", each)), *map(str, arguments)]
    environment = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return done.stdout.decode().strip()


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")


def commit(folder, files):
    write(folder, files)
    if not Path(folder, ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "A commit")
    return Path(folder).resolve()


def eventually(holds, seconds=60):
    deadline = time.monotonic() + seconds
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def compared(folder):
    """By test name: how it stood against the ref, and the verdicts on its time."""
    tests = json.loads((folder / "torchperf-report" / "results.json").read_text("utf-8"))["tests"]
    return {
        test["id"].rpartition("::")[2]: (
            first["details"]["against"],
            [found["verdict"] for found in first["findings"] if found["metric"] == "time"],
        )
        for test in tests
        for first in test["measurements"][:1]
    }
