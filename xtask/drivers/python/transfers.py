"""Runs `balde migrate` from MongoDB, killed midway, and `import` and `export` on both servers.

Usage: transfers.py MONGODB_URI BALDE_URI BALDE
"""

import signal
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd
from pymongo import MongoClient

import dumps
from programs import run_balde
from transcript import START, Document

Client = MongoClient[Document]
ROWS = 150_000


def writes_to(client: Client) -> list[int]:
    counters = client.admin.command("serverStatus")["opcounters"]
    return [counters[kind] for kind in ("insert", "update", "delete")]


def check_migration(binary: str, source_uri: str, target_uri: str) -> None:
    source, target = Client(source_uri), Client(target_uri)
    dumps.fill_time_series(source.plant)
    dumps.fill_ordinary(source.office)
    source.office.command("createUser", "reader", pwd="secret", roles=["read"])
    large = source.plant.create_collection("large", timeseries={"timeField": "t", "metaField": "m"})
    large.insert_many({"t": START + timedelta(seconds=n), "m": n % 7, "n": n} for n in range(ROWS))
    arguments = ["migrate", "--from", source_uri, "--to", target_uri]

    with subprocess.Popen([binary, *arguments], stdout=subprocess.DEVNULL) as first:
        while first.poll() is None and target.plant.large.count_documents({}) == 0:
            time.sleep(0.002)
        first.kill()
    assert first.returncode == -signal.SIGKILL and target.plant.large.count_documents({}) < ROWS, (
        "the kill came late"
    )

    writes = writes_to(source)
    report = run_balde(binary, *arguments)
    assert writes_to(source) == writes and "reader" in str(report), report
    dumps.compare("a resumed migration", dumps.read_collections(source), dumps.read_collections(target))

    large.delete_many({"m": 3, "n": {"$lt": 100}})
    large.insert_one({"t": START - timedelta(days=1), "m": 1, "n": -1})
    before = writes_to(target)[0]
    run_balde(binary, *arguments)
    assert 0 < writes_to(target)[0] - before < ROWS / 2
    dumps.compare("a cut-over", dumps.read_collections(source), dumps.read_collections(target))


def check_files(binary: str, uri: str, folder: Path) -> None:
    count = 500
    table = pd.DataFrame(
        {
            "time": pd.date_range(START, periods=count, freq="min", unit="ms"),
            "station": [f"{n % 5:03}" for n in range(count)],
            "level": [n / 8 if n % 9 else None for n in range(count)],
            "count": range(count),
            "is_open": [n % 3 == 0 for n in range(count)],
            "note": [f"=note {n}" for n in range(count)],
        }
    )
    table.to_parquet(folder / "in.parquet")
    table.assign(time=table["time"].dt.tz_localize(None)).assign(note="x").to_excel(
        folder / "in.xlsx", index=False
    )
    for name in ("parquet", "xlsx"):
        run_balde(
            binary,
            "import",
            folder / f"in.{name}",
            "--to",
            f"files.{name}",
            "--meta",
            "station",
            "--uri",
            uri,
        )
        out = folder / f"{name}.parquet"
        run_balde(binary, "export", f"files.{name}", "--to", out, "--uri", uri)
        expected = table.rename(columns={"time": "ts", "station": "meta.station"})
        expected = expected if name == "parquet" else expected.assign(note="x")
        actual = pd.read_parquet(out).sort_values("ts", ignore_index=True)
        pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False)
        query = 'SELECT typeof(ts), typeof(level), typeof(is_open), sum("count") FROM read_parquet(?) GROUP BY ALL'
        types = duckdb.execute(query, [str(out)]).fetchall()
        assert types == [("TIMESTAMP WITH TIME ZONE", "DOUBLE", "BOOLEAN", sum(range(count)))], types


def main(mongodb_uri: str, balde_uri: str, binary: str) -> None:
    check_migration(binary, mongodb_uri, balde_uri)
    for uri in (mongodb_uri, balde_uri):
        with TemporaryDirectory() as folder:
            check_files(binary, uri, Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
