"""How a job tells what it saw: a line of Extended JSON for each step."""

from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from bson import json_util
from pymongo.errors import OperationFailure

Document = dict[str, Any]

START = datetime(2025, 3, 1, tzinfo=UTC)
# The driver makes other ids on each run.
WITHOUT_ID = {"_id": False}


def report(step: str, documents: Iterable[Mapping[str, Any]]) -> None:
    line = {"step": step, "documents": list(documents)}
    print(json_util.dumps(line, json_options=json_util.CANONICAL_JSON_OPTIONS))


def report_refusal(step: str, attempt: Callable[[], object]) -> None:
    try:
        attempt()
    except OperationFailure as error:
        report(step, [{"code": error.code}])
    else:
        raise AssertionError(f"{step} was accepted")
