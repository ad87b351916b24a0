"""Sends the kinds of command that Telegraf, Compass, Metabase and Grafana send, and checks what they read.

Usage: dashboards.py URI
"""

import os
import sys
from datetime import UTC, datetime, timedelta

from bson import Int64
from pymongo import MongoClient
from pymongo.database import Database
from pymongo.server_api import ServerApi

from transcript import START, WITHOUT_ID, Document, report, report_refusal

METRICS = 240


def telegraf(uri: str) -> None:
    with MongoClient[Document](uri, server_api=ServerApi("1")) as client:
        database = client["metrics"]
        report("Telegraf: collections", database.list_collections())
        layout = {"timeField": "timestamp", "metaField": "tags", "granularity": "minutes"}
        database.command("create", "cpu", timeseries=layout, expireAfterSeconds=Int64(40 * 365 * 86_400))
        for n in range(METRICS):
            # Go's maps have no order.
            step = 1 if n % 5 < 2 else -1
            tags = dict([("host", f"h{n % 3}"), ("core", "all")][::step])
            fields = dict([("idle", n % 41 / 2), ("switches", Int64(n * n))][::step])
            database.cpu.insert_one({**fields, "tags": tags, "timestamp": START + timedelta(hours=n)})
        series: list[Document] = [{"$group": {"_id": "$tags", "n": {"$sum": 1}}}, {"$sort": {"_id": 1}}]
        report("Telegraf: series", database.cpu.aggregate(series))


def compass(database: Database[Document]) -> None:
    admin = database.client.admin
    report("Compass: login", [admin.command("connectionStatus", showPrivileges=True)["authInfo"]])
    system, build = admin.command("hostInfo")["system"], admin.command("buildInfo")
    assert system["numCores"] == os.cpu_count() and system["memSizeMB"] > 0, system
    assert build["version"].startswith("8.") and "enterprise" not in build["modules"], build
    report_refusal("Compass: probe for Atlas", lambda: admin.command("atlasVersion"))
    assert admin.command("getParameter", featureCompatibilityVersion=1)["featureCompatibilityVersion"][
        "version"
    ]

    database.hosts.insert_many({"_id": n, "name": f"h{n}", "racks": [n, {"row": n / 2}]} for n in range(3))
    database.hosts.create_index("name")
    for entry in sorted(database.list_collections(filter={"name": {"$in": ["cpu", "hosts"]}}), key=str):
        report("Compass: collection", [entry["options"], {"readOnly": entry["info"]["readOnly"]}])
    statistics = database.command("dbStats")
    assert min(statistics[name] for name in ("collections", "dataSize", "storageSize", "indexes")) > 0

    sizes = ("count", "size", "storageSize", "nindexes", "totalIndexSize")
    totals = {name: {"$sum": {"$toDouble": f"$storageStats.{name}"}} for name in sizes}
    pipeline: list[Document] = [{"$collStats": {"storageStats": {}}}, {"$group": {"_id": None, **totals}}]
    hosts, cpu = database.hosts.aggregate(pipeline).next(), database.cpu.aggregate(pipeline).next()
    assert hosts["storageSize"] > 0 and cpu["size"] > 0 and cpu["storageSize"] > 0, (hosts, cpu)
    report("Compass: sizes", [{name: hosts[name] for name in ("count", "size", "nindexes")}])

    report("Compass: query", database.hosts.find({"name": "h1"}, max_time_ms=60_000))
    for index in database.hosts.aggregate([{"$indexStats": {}}, {"$sort": {"name": 1}}]):
        assert index["host"] and index["accesses"]["since"] <= datetime.now(UTC), index
        report("Compass: index", [{"name": index["name"], "uses": index["accesses"]["ops"]}])


def metabase(database: Database[Document]) -> None:
    assert database.name in database.client.list_database_names()
    assert database.command("buildInfo")["versionArray"][0] >= 5
    report("Metabase: indexes", database.cpu.list_indexes())
    report("Metabase: last rows", database.cpu.find({}, WITHOUT_ID).sort("_id", -1).limit(50))
    kinds = {"_id": {"name": "$fields.k", "type": {"$type": "$fields.v"}}, "rows": {"$sum": 1}}
    facets = {
        facet: [
            {"$project": {"fields": {"$objectToArray": path}}},
            {"$unwind": "$fields"},
            {"$group": kinds},
            {"$sort": {"_id": 1}},
        ]
        for facet, path in (("top", "$$ROOT"), ("tags", "$tags"))
    }
    report("Metabase: schema", database.cpu.aggregate([{"$sample": {"size": 1_000}}, {"$facet": facets}]))

    week = {"date": "$timestamp", "unit": "week", "timezone": "America/Chicago", "startOfWeek": "sunday"}
    since = {"$dateFromString": {"dateString": "2025-03-03T00:00:00-06:00"}}
    question: list[Document] = [
        {"$match": {"$expr": {"$gte": ["$timestamp", since]}}},
        {"$group": {"_id": {"week": {"$dateTrunc": week}}, "avg": {"$avg": "$idle"}}},
        {"$sort": {"_id": 1}},
        {"$project": {"_id": False, "week": "$_id.week", "avg": True}},
    ]
    report("Metabase: question", database.cpu.aggregate(question, allowDiskUse=True))
    with database.client.start_session() as session:
        cursor = database.cpu.aggregate([], session=session, batchSize=1)
        database.client.admin.command("killSessions", [session.session_id])
        report_refusal("Metabase: cancel", cursor.to_list)


def grafana(database: Database[Document]) -> None:
    report(
        "Grafana: health", [{"db": database.command("dbStats")["db"], "ok": database.command("ping")["ok"]}]
    )
    shown = {"timestamp": {"$gte": START + timedelta(days=1), "$lte": START + timedelta(days=4)}}
    report("Grafana: table", database.cpu.find(shown, WITHOUT_ID).sort("timestamp"))
    millis = {"$toLong": "$timestamp"}
    interval = {"$toDate": {"$subtract": [millis, {"$mod": [millis, 6 * 3_600_000]}]}}
    panel: list[Document] = [
        {"$match": shown},
        {"$group": {"_id": {"time": interval, "host": "$tags.host"}, "value": {"$max": "$idle"}}},
        {"$sort": {"_id": 1}},
    ]
    report("Grafana: panel", database.cpu.aggregate(panel))
    report("Grafana: variable", [{"hosts": sorted(database.cpu.distinct("tags.host"))}])
    status = database.client.admin.command("serverStatus")
    assert status["opcounters"]["insert"] >= METRICS and status["connections"]["current"] > 0, status


def main(uri: str) -> None:
    telegraf(uri)
    with MongoClient[Document](uri, tz_aware=True) as client:
        for replay in (compass, metabase, grafana):
            replay(client["metrics"])


if __name__ == "__main__":
    main(sys.argv[1])
