"""Keeps stations and their samples with Beanie.

Usage: with_beanie.py URI
"""

import asyncio
import sys
from datetime import datetime, timedelta
from typing import Annotated

from beanie import Document, Granularity, Indexed, Link, TimeSeriesConfig, init_beanie
from beanie.operators import In
from pymongo import AsyncMongoClient
from pymongo.errors import DuplicateKeyError

import transcript
from transcript import START, report


class Owner(Document):
    name: Annotated[str, Indexed(unique=True)]


class Station(Document):
    code: str
    visits: int = 0
    owner: Link[Owner]


class Sample(Document):
    time: datetime
    station: str
    level: float | None

    class Settings:
        timeseries = TimeSeriesConfig(
            time_field="time", meta_field="station", granularity=Granularity.minutes
        )


async def keep_stations() -> None:
    city, farm = await Owner(name="city").insert(), await Owner(name="farm").insert()
    try:
        await Owner(name="city").insert()
    except DuplicateKeyError as error:
        report("a duplicate", [{"key": (error.details or {})["keyValue"]}])
    for code, owner in (("weir", city), ("dock", city), ("pond", farm)):
        await Station.model_validate({"code": code, "owner": owner}).save()
    await Station.find(In("code", ["weir", "pond"])).update_many({"$inc": {"visits": 2}})
    linked = await Station.find({"owner.name": "city"}, fetch_links=True).sort("code").to_list()
    assert len(linked) == 2
    report("follow links", (each.model_dump(exclude={"id": True, "owner": {"id"}}) for each in linked))


async def keep_samples() -> None:
    await Sample.insert_many(
        Sample(time=START + timedelta(minutes=n), station=f"s{n % 3}", level=n / 4 if n % 11 else None)
        for n in range(600)
    )
    latest = await Sample.find(Sample.station == "s1").sort("-time").limit(20).to_list()
    report("latest", (sample.model_dump(exclude={"id"}) for sample in latest))
    assert await Sample.get(latest[0].id) == latest[0]
    await Sample.find(Sample.station == "s2").delete()
    means = [{"$group": {"_id": "$station", "mean": {"$avg": "$level"}}}, {"$sort": {"_id": 1}}]
    report("means", await Sample.aggregate(means).to_list())


async def main(uri: str) -> None:
    async with AsyncMongoClient[transcript.Document](uri) as client:
        # The second start meets the collections and indexes of the first.
        for _ in range(2):
            await init_beanie(client["beanie"], document_models=[Owner, Station, Sample])
        await keep_stations()
        await keep_samples()
        report("options", [await client["beanie"]["Sample"].options()])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
