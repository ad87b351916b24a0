"""Moves a whole server from MongoDB to balde with mongodump and mongorestore, and one the other way.

Both servers must be new and run with --auth. Each copy must equal what MongoDB held when it was filled directly.

Usage: dumps.py MONGODB_URI BALDE_URI TOOLS_FOLDER
"""

import re
import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import bson
from bson import Int64
from bson.codec_options import CodecOptions, DatetimeConversion
from pymongo import IndexModel, MongoClient
from pymongo.collection import Collection
from pymongo.database import Database

from awkward import measurements
from programs import Tools
from transcript import START, Document

DATABASES = ("plant", "office")
FORTY_YEARS = 40 * 365 * 86_400
EXACT = CodecOptions[Document](datetime_conversion=DatetimeConversion.DATETIME_MS)

Contents = dict[str, list[Document]]


class Server:
    def __init__(self, name: str, uri: str, tools: Path) -> None:
        self.name, self.address = name, uri.removeprefix("mongodb://")
        with MongoClient[Document](uri) as first:
            first.admin.command("createUser", "boss", pwd="secret", roles=["root"])
        self.tools = Tools(tools, self.uri_of("boss"))

    def uri_of(self, administrator: str) -> str:
        return f"mongodb://{administrator}:secret@{self.address}/?authSource=admin"

    def connect(self) -> MongoClient[Document]:
        return MongoClient(self.tools.uri)

    def restore(self, *arguments: str | Path, user: str = "boss") -> None:
        log = Tools(self.tools.folder, self.uri_of(user)).run("mongorestore", *arguments).stderr
        # It exits with 0 even if documents were refused.
        assert re.search(r"\b0 document\(s\) failed", log), log


def fill_time_series(plant: Database[Document]) -> None:
    layout = {"timeField": "time", "metaField": "tags"}
    awkward = plant.create_collection("awkward", timeseries=layout)
    for series in range(60):
        rows = list(measurements(series))
        # A late row unsorts a bucket only if it comes in a later batch.
        for batch in filter(None, (rows[:20], rows[20:])):
            awkward.insert_many(batch)
    awkward.create_index([("tags.series", 1), ("time", -1)])

    spans = {"bucketMaxSpanSeconds": 600, "bucketRoundingSeconds": 600}
    definitions: dict[str, Document] = {
        "spans": {"timeseries": layout | spans},
        "expiring": {"timeseries": layout | {"granularity": "hours"}, "expireAfterSeconds": FORTY_YEARS},
        "without_meta": {"timeseries": {"timeField": "time"}},
    }
    for name, options in definitions.items():
        plant.command({"create": name, **options})
        times = (START + timedelta(minutes=n * 7919 % 1_200) for n in range(1_200))
        plant[name].insert_many(
            {"_id": n, "time": at, "tags": n % 2, "v": n / 8} for n, at in enumerate(times)
        )
    plant.spans.insert_one({"_id": -1, "time": START.replace(year=1950)})
    plant.spans.create_index([("v", -1)], name="high", partialFilterExpression={"v": {"$gt": 100}})
    plant.expiring.create_index("time", expireAfterSeconds=FORTY_YEARS, partialFilterExpression={"tags": 1})
    plant.create_collection("empty", timeseries=layout)
    plant.create_collection("totals", viewOn="spans", pipeline=[{"$sortByCount": "$tags"}])


def fill_ordinary(office: Database[Document]) -> None:
    office.awkward.insert_many(row for series in range(10) for row in measurements(series))
    rule = {"$jsonSchema": {"required": ["name"], "properties": {"name": {"bsonType": "string"}}}}
    people = office.create_collection(
        "people", validator=rule, validationLevel="moderate", collation={"locale": "de", "strength": 2}
    )
    people.insert_many({"_id": n, "name": f"Jörg {n}", "pay": Int64(n), "at": [n, 1.5]} for n in range(50))
    # balde's default is that of MongoDB 8.0, and later versions have another.
    geo: Document = {} if office.client.is_mongos else {"2dsphereIndexVersion": 3}
    people.create_indexes(
        [
            IndexModel("name", unique=True),
            IndexModel([("pay", -1), ("at", 1)], sparse=True, hidden=True),
            IndexModel("left", expireAfterSeconds=3_600),
            IndexModel([("pay", "hashed")]),
            IndexModel([("at", "2dsphere")], collation={"locale": "simple"}, **geo),
        ]
    )
    journal = office.create_collection("journal", capped=True, size=65_536, max=20)
    for n in range(30):
        journal.insert_one({"_id": n * 7 % 30})
    office.create_collection("entries", viewOn="journal", pipeline=[{"$match": {"_id": {"$gt": 9}}}])


def fill(server: Server) -> None:
    with server.connect() as client:
        fill_time_series(client.plant)
        fill_ordinary(client.office)
        client.admin.command("createUser", "keeper", pwd="secret", roles=["restore"])
        client.plant.command("createUser", "viewer", pwd="pässword", roles=["read"], customData={"desk": 4})


def empty(server: Server) -> None:
    with server.connect() as client:
        client.admin.command("dropUser", "keeper")
        client.plant.command("dropAllUsersFromDatabase")
        for name in DATABASES:
            client.drop_database(name)


def sort_fields(document: Mapping[str, object]) -> Document:
    return dict(sorted(document.items()))


def read_documents(collection: Collection[Document]) -> list[Document]:
    options = collection.options()
    documents = collection.find(sort=None if options.get("capped") else ["_id"])
    return [sort_fields(each) if "timeseries" in options else each for each in documents]


def read_collections(client: MongoClient[Document]) -> Contents:
    contents: Contents = {}
    for database in (client.get_database(name, EXACT) for name in DATABASES):
        for entry in database.list_collections(filter={"name": {"$not": {"$regex": r"^system\."}}}):
            collection = database[entry["name"]]
            indexes = [] if entry["type"] == "view" else collection.list_indexes().to_list()
            name = collection.full_name
            contents[f"options of {name}"] = [{"type": entry["type"]}, sort_fields(entry["options"])]
            contents[f"indexes of {name}"] = sorted(map(sort_fields, indexes), key=lambda i: i["name"])
            contents[name] = read_documents(collection)
    return contents


def read_contents(server: Server) -> Contents:
    with server.connect() as client:
        contents = read_collections(client)
        users = client.plant.command("usersInfo")["users"]
        contents["users"] = [{key: user[key] for key in ("_id", "roles", "customData")} for user in users]
    return contents


def compare(step: str, expected: Contents, actual: Contents) -> None:
    assert expected.keys() == actual.keys(), f"{step}: only one side has {expected.keys() ^ actual.keys()}"
    faults = []
    for part, wanted in expected.items():
        # As bytes, since Python takes 1, 1.0 and True for equal.
        pairs = zip(wanted, actual[part], strict=False)
        differing = [pair for pair in pairs if bson.encode(pair[0]) != bson.encode(pair[1])]
        if differing or len(wanted) != len(actual[part]):
            faults.append(f"{part}: {len(actual[part])} of {len(wanted)}; expected and got {differing[:1]}")
    assert not faults, "\n".join([step, *faults])
    print(f"{step}: {sum(map(len, expected.values()))} documents and definitions are the same")


def log_in_as_restored_user(server: Server) -> None:
    for mechanism in ("SCRAM-SHA-1", "SCRAM-SHA-256"):
        uri = f"mongodb://viewer:pässword@{server.address}/plant?authMechanism={mechanism}"
        with MongoClient[Document](uri) as client:
            assert client.list_database_names() == ["plant"] and client.plant.spans.find_one()


def move(source: Server, target: Server, expected: Contents) -> None:
    way = f"{source.name} to {target.name}"
    with TemporaryDirectory() as scratch:
        source.tools.run("mongodump", f"--out={scratch}/all")
        target.restore(f"{scratch}/all")
        compare(way, expected, read_contents(target))
        log_in_as_restored_user(target)

        archive = [f"--archive={scratch}/archive", "--gzip"]
        source.tools.run("mongodump", *archive)
        # This replaces the users, which logs out any that did not come from the source.
        target.restore(*archive, "--drop", user="keeper")
        compare(f"{way}, an archive over the first copy", expected, read_contents(target))
        log_in_as_restored_user(target)

        query = ["--db=plant", "--collection=awkward", '--query={"tags.group": 1}']
        source.tools.run("mongodump", *query, f"--out={scratch}/some")
        target.restore("--drop", f"{scratch}/some")
        chosen = [row for row in expected["plant.awkward"] if row["tags"]["group"] == 1]
        compare(f"{way}, chosen series", expected | {"plant.awkward": chosen}, read_contents(target))


def main(mongodb_uri: str, balde_uri: str, tools: str) -> None:
    mongodb, balde = Server("MongoDB", mongodb_uri, Path(tools)), Server("balde", balde_uri, Path(tools))
    fill(mongodb)
    with mongodb.connect() as client:
        versions = client.plant["system.buckets.awkward"].distinct("control.version")
        assert {2, 3} <= set(versions), f"the data makes only buckets of versions {versions}"
    expected = read_contents(mongodb)
    move(mongodb, balde, expected)

    empty(mongodb)
    empty(balde)
    fill(balde)
    move(balde, mongodb, expected)


if __name__ == "__main__":
    main(*sys.argv[1:])
