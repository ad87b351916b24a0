"""Keeps machines and their vibrations with MongoEngine.

Usage: with_mongoengine.py URI
"""

import sys
from datetime import timedelta
from typing import Any, ClassVar

import mongoengine as me

from transcript import START, report


class Machine(me.Document):  # type: ignore[misc]  # MongoEngine has no types.
    name = me.StringField(primary_key=True)
    serial = me.IntField(unique=True)
    tags = me.ListField(me.StringField())
    feeds = me.ReferenceField("self")


class Vibration(me.Document):  # type: ignore[misc]
    time = me.DateTimeField(required=True)
    machine = me.StringField()
    peak = me.FloatField()
    meta: ClassVar[dict[str, Any]] = {
        "timeseries": {"timeField": "time", "metaField": "machine", "granularity": "seconds"},
        "indexes": [("machine", "-time")],
    }


def keep_machines() -> None:
    press = Machine(name="Press", serial=1, tags=["old"]).save()
    Machine(name="Prüfstand", serial=2, feeds=press).save()
    try:
        Machine(name="Lathe", serial=2).save()
    except me.NotUniqueError:
        report("a duplicate", [{"machines": Machine.objects.count()}])
    Machine.objects(name__istartswith="PRÜ").update(push__tags="new", inc__serial=10)
    Machine.objects(name="Saw").modify(upsert=True, new=True, set__serial=3)
    report("machines", Machine.objects.order_by("name").as_pymongo())
    report("follow a reference", [{"serial": Machine.objects.get(tags="new").feeds.serial}])


def keep_vibrations() -> None:
    times = (START + timedelta(seconds=n) for n in range(900))
    rows = [Vibration(time=at, machine=f"m{n % 4}", peak=n % 37 / 2) for n, at in enumerate(times)]
    Vibration.objects.insert(rows, load_bulk=False)
    strong = Vibration.objects(me.Q(peak__gte=17) | me.Q(peak=0), machine__in=["m1", "m2"])
    report("strong ones", strong.order_by("-time").exclude("id")[2:30].as_pymongo())
    report("totals", [{"sum": strong.sum("peak"), "mean": strong.average("peak"), "count": strong.count()}])
    report("machines that shook", [{"names": sorted(strong.distinct("machine"))}])


def main(uri: str) -> None:
    client = me.connect("mongoengine", host=uri, uuidRepresentation="standard")
    keep_machines()
    keep_vibrations()
    for name in ("machine", "vibration"):
        collection = client["mongoengine"][name]
        report(f"definition of {name}", [collection.options(), *collection.list_indexes()])


if __name__ == "__main__":
    main(sys.argv[1])
