"""Runs `balde advise` on each faulty design, runs the fix that it gives, and measures the saving.

Usage: advice.py MONGODB_URI BALDE_URI BALDE MONGOSH
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from pymongo import MongoClient

import designs
from designs import Db
from programs import run_balde
from transcript import Document

CASES: list[tuple[str, Callable[[Db], None]]] = [
    ("collection-family", designs.collection_for_each_day),
    ("collection-family", designs.collection_for_each_device),
    ("empty-collections", designs.empty_collections),
    ("should-be-time-series", designs.ordinary_measurements),
    ("meta-cardinality", designs.changing_meta),
    ("meta-array", designs.shuffled_meta),
    ("meta-candidate", designs.identifier_among_measurements),
    ("meta-unused", designs.unused_meta),
    ("granularity", designs.too_fine),
    ("granularity", designs.too_coarse),
    ("sparse-buckets", designs.changing_types),
    ("sparse-buckets", designs.late_arrivals),
    ("no-retention", designs.kept_for_ever),
]
# For the fixes that save reading and not space: what is counted, and a typical query before and after.
QUERIES = {
    "identifier_among_measurements": (
        "nReturned",
        {"meta.site": 1, "sensorId": "s3"},
        {"meta.sensorId": "s3"},
    ),
    "too_coarse": ("totalDocsExamined", designs.ten_minutes(30), designs.ten_minutes(30)),
}


def disk_bytes(db: Db) -> int:
    # Space is seen as free only two checkpoints after it was given up.
    for _ in range(3):
        db.client.admin.command("fsync")
    names = [name for name in db.list_collection_names() if not name.startswith("system.")]
    sizes = [
        next(db[name].aggregate([{"$collStats": {"storageStats": {}}}]))["storageStats"] for name in names
    ]
    return sum(
        size["storageSize"] - size.get("freeStorageSize", 0) + size["totalIndexSize"] for size in sizes
    )


def find_numbers(value: object, name: str) -> list[int]:
    if isinstance(value, dict):
        return [value[name]] if name in value else find_numbers(list(value.values()), name)
    return (
        [number for part in value for number in find_numbers(part, name)] if isinstance(value, list) else []
    )


def rows_read(db: Db, name: str, counter: str, query: Document) -> float:
    """How many measurements are in the buckets that the query's plan counts."""
    plan = db.command("explain", {"find": name, "filter": query}, verbosity="executionStats")
    buckets = db.command("collStats", name)["timeseries"]["bucketCount"]
    return float(find_numbers(plan, counter)[0] * db[name].count_documents({}) / buckets)


def wait_for_expiry(db: Db) -> None:
    db.client.admin.command("setParameter", ttlMonitorSleepSecs=1)
    deadline, before = time.monotonic() + 90, db.readings.count_documents({})
    while db.readings.count_documents({}) > before / 2 and time.monotonic() < deadline:
        time.sleep(0.5)
    time.sleep(1)
    db.command("compact", "readings")


class Adviser:
    def __init__(self, uri: str, binary: str, mongosh: str) -> None:
        self.uri, self.binary, self.client = uri, binary, MongoClient[Document](uri)
        self.path = os.pathsep.join(
            [str(Path(binary).parent), str(Path(mongosh).parents[2] / ".bin"), os.environ["PATH"]]
        )

    def findings(self, db: Db | None) -> list[Document]:
        only = [] if db is None else ["--db", db.name]
        return list(run_balde(self.binary, "advise", "--uri", self.uri, *only)["findings"])

    def mend(self, finding: Document) -> None:
        fix = finding["fix"].replace("--apply", "--apply --drop-sources")
        subprocess.run(
            fix, shell=True, check=True, env=os.environ | {"PATH": self.path}, stdout=subprocess.DEVNULL
        )

    def check(self, rule: str, design: Callable[[Db], None]) -> str | None:
        """Returns what is wrong."""
        db, queries = self.client[design.__name__], QUERIES.get(design.__name__)
        design(db)
        before, findings = disk_bytes(db), self.findings(db)
        others = [found for found in findings if found["rule"] != rule and found["level"] != "hint"]
        finding = next((found for found in findings if found["rule"] == rule), None)
        if finding is None or others:
            return f"{db.name} should break {rule} alone, and has {findings}"
        read_before = rows_read(db, "readings", *queries[:2]) if queries else 0
        self.mend(finding)
        if rule == "no-retention":
            wait_for_expiry(db)
        if queries:
            estimate, measured = (
                finding["saving"]["readFactor"],
                read_before / rows_read(db, "readings_v2", queries[0], queries[2]),
            )
        else:
            estimate, measured = finding["saving"]["diskBytes"], before - disk_bytes(db)
        print(f"{rule} in {db.name}: estimated {estimate:.1f}, measured {measured:.1f}")
        if left := [
            found
            for found in self.findings(db)
            if found["level"] != "hint" or found["saving"]["diskBytes"] > estimate / 2
        ]:
            return f"{db.name} still has {left}"
        return (
            None
            if estimate / 2 <= measured <= estimate * 2
            else f"{db.name} saved {measured}, not {estimate}"
        )

    def allocated_bytes(self) -> int:
        return int(
            self.client.admin.command("serverStatus")["tcmalloc"]["generic"]["current_allocated_bytes"]
        )

    def check_many(self) -> None:
        db, before = self.client.many, self.allocated_bytes()
        for number in range(1000):
            db[f"tenant_{number}"].insert_one({"plan": "basic", "seats": number})
        self.client.admin.command("fsync")
        measured = self.allocated_bytes() - before
        finding = next(found for found in self.findings(db) if found["rule"] == "too-many-collections")
        estimate = finding["saving"]["memoryBytes"]
        print(f"too-many-collections: estimated {estimate} bytes of memory, measured {measured}")
        assert estimate / 2 <= measured <= estimate * 2
        self.mend(finding)
        assert [db[name].count_documents({}) for name in db.list_collection_names()] == [1000]


def main(mongodb_uri: str, balde_uri: str, binary: str, mongosh: str) -> None:
    mongodb, balde = Adviser(mongodb_uri, binary, mongosh), Adviser(balde_uri, binary, mongosh)
    for adviser in mongodb, balde:
        designs.healthy(adviser.client.healthy)
        findings = adviser.findings(None)
        assert findings == [], findings
    faults = [fault for rule, design in CASES if (fault := mongodb.check(rule, design))]
    assert not faults, "\n".join(faults)
    mongodb.check_many()

    designs.unused_meta(balde.client.unused)
    assert [found["rule"] for found in balde.findings(balde.client.unused)] == ["meta-unused"]


if __name__ == "__main__":
    main(*sys.argv[1:])
