"""Databases that each have one fault of design, and one that has none."""

import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from pymongo.database import Database

from transcript import Document

Db = Database[Document]
YEAR_SECONDS = 365 * 86_400
# The server's clock decides what is old.
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


def readings(sensors: int, count: int, seconds: int) -> Iterator[tuple[int, int, Document]]:
    """Yields each sensor, step and measurement, in the order of time and up to today."""
    rng = random.Random(1)
    levels = [20.0] * sensors
    for step in range(count):
        for sensor in range(sensors):
            levels[sensor] = round(levels[sensor] + rng.uniform(-0.5, 0.5), 1)
            time = TODAY - timedelta(seconds=(count - step) * seconds)
            yield sensor, step, {"ts": time, "temperature": levels[sensor], "humidity": rng.randrange(40, 60)}


def fill(db: Db, rows: Iterator[Document], granularity: str, batch: int = 1000, expires: bool = True) -> None:
    expiry: dict[str, Any] = {"expireAfterSeconds": 20 * YEAR_SECONDS} if expires else {}
    layout = {"timeField": "ts", "metaField": "meta", "granularity": granularity}
    collection = db.create_collection("readings", timeseries=layout, **expiry)
    pending = list(rows)
    for start in range(0, len(pending), batch):
        collection.insert_many(pending[start : start + batch], ordered=False)


def by_sensor(sensors: int, count: int, seconds: int) -> Iterator[Document]:
    return (row | {"meta": {"sensorId": sensor}} for sensor, _, row in readings(sensors, count, seconds))


def profile(db: Db, query: Callable[[int], Document]) -> None:
    """balde keeps statistics of its own instead."""
    has_profiler = "balde" not in db.client.admin.command("serverStatus")
    db.command("profile", 2 if has_profiler else 0)
    for number in range(20):
        list(db.readings.find(query(number)))
    db.command("profile", 0)


def healthy(db: Db) -> None:
    rows = readings(30, 1500, 60)
    fill(db, (row | {"meta": {"sensorId": sensor, "site": sensor % 3}} for sensor, _, row in rows), "minutes")
    db.sensors.insert_many({"_id": n, "model": f"m{n % 4}", "floor": n % 5} for n in range(30))
    users = (
        {"email": f"{n}@example.com", "createdAt": TODAY - timedelta(hours=n * n), "age": n % 60}
        for n in range(300)
    )
    db.users.insert_many(users)
    day = {"$gte": TODAY - timedelta(days=1)}
    profile(db, lambda n: {"meta.sensorId" if n % 2 else "meta.site": n % 3, "ts": day})


def collection_for_each_day(db: Db) -> None:
    rows: list[Document] = [row | {"_id": step % 24} for _, step, row in readings(1, 40 * 24, 3600)]
    for start in range(0, len(rows), 24):
        db[rows[start]["ts"].strftime("%B-%d-%Y").lower()].insert_many(rows[start : start + 24])


def collection_for_each_device(db: Db) -> None:
    rows = list(readings(30, 500, 60))
    for device in range(30):
        db[f"device_{device}"].insert_many(row for _, _, row in rows[device::30])


def empty_collections(db: Db) -> None:
    db.settings.insert_one({"theme": "dark"})
    for number in range(30):
        db.create_collection(f"scratch{number}")


def ordinary_measurements(db: Db) -> None:
    db.readings.insert_many(row | {"sensorId": f"s{sensor}"} for sensor, _, row in readings(20, 2500, 60))


def changing_meta(db: Db) -> None:
    rows = readings(20, 1000, 60)
    fill(
        db,
        (row | {"meta": {"sensorId": sensor, "request": f"r{step // 2}"}} for sensor, step, row in rows),
        "minutes",
    )


def shuffled_meta(db: Db) -> None:
    rng = random.Random(2)
    rows = readings(20, 1000, 60)
    fill(
        db,
        (row | {"meta": {"tags": rng.sample([f"s{sensor}", *"abcd"], 5)}} for sensor, _, row in rows),
        "minutes",
    )


def identifier_among_measurements(db: Db) -> None:
    rows = readings(20, 2000, 60)
    fill(
        db,
        (row | {"meta": {"site": sensor % 2}, "sensorId": f"s{sensor}"} for sensor, _, row in rows),
        "minutes",
    )


def unused_meta(db: Db) -> None:
    rows = readings(300, 360, 60)
    # A subfield that changes too seldom to be a fault in itself.
    fill(
        db,
        (row | {"meta": {"sensorId": sensor, "shift": step // 120}} for sensor, step, row in rows),
        "minutes",
    )
    profile(db, lambda n: {"meta.sensorId": n % 10})


def too_fine(db: Db) -> None:
    fill(db, by_sensor(20, 1000, 1800), "seconds")


def too_coarse(db: Db) -> None:
    fill(db, by_sensor(10, 10_000, 60), "hours")
    profile(db, lambda n: ten_minutes(n + 1))


def ten_minutes(hours_ago: int) -> Document:
    start = TODAY - timedelta(hours=hours_ago)
    return {"meta.sensorId": 1, "ts": {"$gte": start, "$lt": start + timedelta(minutes=10)}}


def changing_types(db: Db) -> None:
    rows = readings(10, 1500, 60)
    changed = (
        row
        | {
            "meta": {"sensorId": sensor},
            "humidity": str(row["humidity"]) if step % 5 == 0 else row["humidity"],
        }
        for sensor, step, row in rows
    )
    fill(db, changed, "minutes", batch=10)


def late_arrivals(db: Db) -> None:
    rows = list(by_sensor(2, 5000, 10))
    fill(db, reversed(rows), "seconds", batch=2)


def kept_for_ever(db: Db) -> None:
    fill(db, by_sensor(4, 3 * 365 * 24, 3600), "hours", expires=False)
