"""Does a time series job with PyMongo, and prints what each step saw as a line of Extended JSON.

Usage: pymongo_sync.py URI WEATHER_CSV
"""

import csv
import random
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

from bson import Decimal128, Int64
from pymongo import ASCENDING, DESCENDING, MongoClient, WriteConcern
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import BulkWriteError

from transcript import START, WITHOUT_ID, Document, report


def generate_readings() -> Iterator[Document]:
    """Yields 20,000 readings of 20 sensors in no order, with gaps, nulls, nesting and mixed numbers."""
    rng = random.Random(1)
    for number in rng.sample(range(20_000), 20_000):
        sensor = number % 20
        reading: Document = {
            "time": START + timedelta(seconds=number * 3),
            "sensor": {"site": f"site {sensor % 3}", "id": sensor},
            "value": rng.choice([rng.randrange(100), round(rng.uniform(0, 100), 2)]),
            "bytes": Int64(rng.randrange(2**40)),
            "price": Decimal128(Decimal(rng.randrange(10_000)) / 100),
            "position": {"x": rng.random(), "flags": [number % 2 == 0, "é"]},
        }
        if number % 7 == 0:
            reading["note"] = rng.choice([None, "checked", b"\x00\xff"])
        yield reading


def read_weather(path: Path) -> Iterator[Document]:
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            key = {"time": datetime.fromisoformat(row.pop("time_hour")), "origin": row.pop("origin")}
            yield key | {column: float(cell) for column, cell in row.items() if cell != "NA"}


def load_and_query_readings(database: Database[Document]) -> Collection[Document]:
    readings = database.create_collection("readings", timeseries={"timeField": "time", "metaField": "sensor"})
    index = readings.create_index([("sensor.id", ASCENDING), ("time", DESCENDING)])
    report("create an index", [{"name": index}])
    durable = readings.with_options(write_concern=WriteConcern(w="majority", j=True))
    report("load", [{"inserted": len(durable.insert_many(generate_readings()).inserted_ids)}])

    report("read all in batches", readings.find({}, WITHOUT_ID).sort("time").batch_size(1_500))
    report("latest of one", readings.find({"sensor.id": 7}, WITHOUT_ID).sort("time", DESCENDING).limit(3))
    hour = {"$gte": START + timedelta(hours=2), "$lt": START + timedelta(hours=3)}
    chosen = {"time": hour, "$or": [{"value": {"$gt": 90}}, {"note": {"$in": ["checked"]}}]}
    projection = WITHOUT_ID | {"value": True, "position.x": True}
    report("filter and project", readings.find(chosen, projection).sort("time").skip(5).limit(50))
    with readings.find({}, WITHOUT_ID).sort("time").batch_size(2) as cursor:
        report("close a cursor early", [next(cursor) for _ in range(5)])

    with_note = readings.count_documents({"note": {"$exists": True}})
    report("count", [{"estimated": readings.estimated_document_count(), "with_note": with_note}])
    report("distinct", [{"sites": sorted(readings.distinct("sensor.site", {"value": {"$lt": 50}}))}])

    hourly: Document = {
        "_id": {"site": "$sensor.site", "hour": {"$dateTrunc": {"date": "$time", "unit": "hour"}}},
        "mean": {"$avg": "$value"},
        "bytes": {"$sum": "$bytes"},
        "revenue": {"$sum": "$price"},
        "last": {"$last": "$value"},
    }
    pipeline: list[Document] = [{"$sort": {"time": 1}}, {"$group": hourly}, {"$sort": {"_id": 1}}]
    report("aggregate by hour", readings.aggregate(pipeline, batchSize=10))
    return readings


def insert_a_bad_measurement(readings: Collection[Document]) -> None:
    batch = [{"time": time, "sensor": "mixed", "n": n} for n, time in enumerate([START, "yesterday", START])]
    try:
        readings.insert_many(batch, ordered=False)
    except BulkWriteError as error:
        failures = [(failure["index"], failure["code"]) for failure in error.details["writeErrors"]]
        assert failures == [(1, 2)], failures
        report("a bad measurement", [{"inserted": error.details["nInserted"]}])
    else:
        raise AssertionError("a measurement without a date was accepted")
    report("its neighbours", readings.find({"sensor": "mixed"}, WITHOUT_ID).sort("n"))


def load_and_query_weather(database: Database[Document], path: Path) -> None:
    layout = {"timeField": "time", "metaField": "origin", "granularity": "hours"}
    weather = database.create_collection("weather", timeseries=layout)
    report("load the weather", [{"inserted": len(weather.insert_many(read_weather(path)).inserted_ids)}])
    report("read the weather", weather.find({}, WITHOUT_ID).sort(["origin", "time"]))

    day = {"$dateTrunc": {"date": "$time", "unit": "day", "timezone": "America/New_York"}}
    daily: Document = {
        "_id": {"origin": "$origin", "day": day},
        "low": {"$min": "$temp"},
        "high": {"$max": "$temp"},
        "pressure": {"$avg": "$pressure"},
        "wet_hours": {"$sum": {"$cond": [{"$gt": ["$precip", 0]}, 1, 0]}},
    }
    celsius = {"high_celsius": {"$divide": [{"$subtract": ["$high", 32]}, 1.8]}}
    pipeline: list[Document] = [{"$group": daily}, {"$addFields": celsius}, {"$sort": {"_id": 1}}]
    report("daily weather", weather.aggregate(pipeline))
    report("calm hours", weather.aggregate([{"$match": {"wind_gust": None}}, {"$count": "hours"}]))


def report_listings(step: str, database: Database[Document]) -> None:
    listed = sorted(database.list_collections(filter={"type": "timeseries"}), key=lambda entry: entry["name"])
    entries = ({key: entry[key] for key in ("name", "type", "options")} for entry in listed)
    report(f"collections {step}", entries)
    report(f"databases {step}", [{"listed": database.name in database.client.list_database_names()}])


def main(uri: str, weather_csv: str) -> None:
    client: MongoClient[Document] = MongoClient(uri, tz_aware=True)
    with client:
        database = client["pymongo"]
        readings = load_and_query_readings(database)
        insert_a_bad_measurement(readings)
        load_and_query_weather(database, Path(weather_csv))

        indexes = sorted(readings.index_information().items())
        report("indexes", ({"name": name, "key": index["key"]} for name, index in indexes))
        report_listings("after loading", database)
        readings.drop()
        report("read a dropped collection", readings.find())
        report_listings("after a drop", database)
        client.drop_database(database)
        report_listings("after dropping the database", database)


if __name__ == "__main__":
    main(*sys.argv[1:])
