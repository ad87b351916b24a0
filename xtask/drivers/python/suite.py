"""Runs PyMongo's own tests on one server, and prints the outcome of each as a line of JSON.

Usage, from the folder that holds `test`: suite.py HOST PORT PYTEST_ARGUMENT...
"""

import contextlib
import importlib
import json
import os
import sys
from typing import Any

import pytest

# These name a host that does not exist.
OTHER_HOSTS = "test_grid_in_lazy_connect or test_gridfs_lazy_connect"


class Outcomes:
    """Keeps the worst outcome among the phases and subtests of each test."""

    RANKS = ("passed", "skipped", "failed")

    def __init__(self) -> None:
        self.reports: dict[str, pytest.TestReport] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        known = self.reports.setdefault(report.nodeid, report)
        if self.RANKS.index(report.outcome) > self.RANKS.index(known.outcome):
            self.reports[report.nodeid] = report


def confine(host: str, port: int) -> list[str]:
    """Stops every lookup and connection but the server's before it is made. Returns the growing list of them."""
    stopped: list[str] = []

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.gethostbyname":
            # On import, the suite asks whether the name in its certificates resolves.
            raise OSError("names are not looked up")
        if event in ("socket.getaddrinfo", "socket.connect"):
            address = arguments[1] if event == "socket.connect" else arguments[:2]
            if address != (host, port):
                stopped.append(repr(address))
                raise OSError(f"{address} is not the server under test")

    sys.addaudithook(check)
    return stopped


def adapt_to_a_lone_router(port: int) -> None:
    context = importlib.import_module("test").client_context
    connect, is_topology = context._connect, context.is_topology_type
    # The suite would look for a second router on the next port.
    context._connect = lambda host, to, **options: connect(host, to, **options) if to == port else None
    # balde answers as a router, but must also pass what the suite asks only of a single server.
    context.require_no_mongos = context.require_connection

    # For change streams, it must do as a replica set does.
    def own_topology() -> str:
        is_watching = context.is_mongos and "change_stream" in os.environ.get("PYTEST_CURRENT_TEST", "")
        return "replicaset" if is_watching else "single"

    context.is_topology_type = lambda names: own_topology() in names or is_topology(names)


def main(host: str, port: str, *arguments: str) -> None:
    # The suite reads addresses and credentials from many variables.
    os.environ.clear()
    os.environ.update(DB_IP=host, DB_PORT=port)
    stopped = confine(host, int(port))
    sys.path.insert(0, os.getcwd())
    adapt_to_a_lone_router(int(port))

    outcomes = Outcomes()
    options = ["-q", "--tb=short", "--assert=plain", "-p", "no:cacheprovider", "-o", "addopts="]
    with contextlib.redirect_stdout(sys.stderr):
        status = pytest.main([*options, "-k", f"not ({OTHER_HOSTS})", *arguments], plugins=[outcomes])
    assert status in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), status
    assert not stopped, f"tests tried to reach {set(stopped)}, and must be deselected"
    for name, report in outcomes.reports.items():
        detail = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
        print(json.dumps({"test": name, "outcome": report.outcome, "detail": detail}))


if __name__ == "__main__":
    main(*sys.argv[1:])
