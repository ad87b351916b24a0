"""Writes an Arrow table to a time series with PyMongoArrow, and reads it back as tables and arrays.

Usage: with_arrow.py URI
"""

import sys
from datetime import timedelta

import pyarrow as pa
from pymongo import MongoClient
from pymongoarrow import api

from transcript import START, WITHOUT_ID, Document, report

ROWS = range(3_000)
COLUMNS = {
    "time": pa.array([START + timedelta(seconds=n) for n in ROWS], pa.timestamp("ms")),
    "ticker": pa.array([f"T{n % 5}" for n in ROWS]),
    # Whole doubles come first, since the first value decides a column's type.
    "price": pa.array([n / 4 if n % 9 != 8 else None for n in ROWS]),
    "volume": pa.array([n << 30 for n in ROWS]),
    "open": pa.array([n % 2 == 0 for n in ROWS]),
    "depth": pa.array([[n / 2, 0.0] for n in ROWS]),
}


def report_table(step: str, table: pa.Table) -> None:
    report(step, [{field.name: str(field.type) for field in table.schema}, *table.to_pylist()])


def main(uri: str) -> None:
    with MongoClient[Document](uri) as client:
        layout = {"timeField": "time", "metaField": "ticker"}
        trades, table = client["arrow"].create_collection("trades", timeseries=layout), pa.table(COLUMNS)
        report("write", [api.write(trades, table).raw_result])
        schema = api.Schema.from_arrow(table.schema)
        assert api.find_arrow_all(trades, {}, schema=schema, sort=["time"]).equals(table)
        report_table("infer types", api.find_arrow_all(trades, {}, projection=WITHOUT_ID, sort=["time"]))

        totals = {"_id": "$ticker", "high": {"$max": "$price"}, "volume": {"$sum": "$volume"}}
        report_table("totals", api.aggregate_arrow_all(trades, [{"$group": totals}, {"$sort": {"_id": 1}}]))
        arrays = api.find_numpy_all(trades, {"ticker": "T1"}, schema=api.Schema({"volume": pa.int64()}))
        assert arrays["volume"].sum() == sum(n << 30 for n in ROWS if n % 5 == 1)


if __name__ == "__main__":
    main(sys.argv[1])
