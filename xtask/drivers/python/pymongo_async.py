"""Uses the asynchronous PyMongo with each compressor, an exhaust cursor, sessions and GridFS.

Usage: pymongo_async.py URI
"""

import asyncio
import hashlib
import random
import sys
from datetime import timedelta

from gridfs import AsyncGridFSBucket
from pymongo import AsyncMongoClient, CursorType, DeleteMany, InsertOne, UpdateOne, WriteConcern
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern
from pymongo.server_api import ServerApi

from transcript import START, WITHOUT_ID, Document, report

Client = AsyncMongoClient[Document]


async def load_compressed(uri: str, compressor: str) -> None:
    async with Client(uri, compressors=compressor) as client:
        hello = await client.admin.command("hello", compression=[compressor])
        assert hello["compression"] == [compressor], hello
        layout = {"timeField": "time", "metaField": "pump"}
        flows = await client["async"].create_collection(compressor, timeseries=layout)

        def of_pump(pump: int) -> list[Document]:
            times = (START + timedelta(seconds=n) for n in range(500))
            return [{"time": at, "pump": pump, "flow": n * pump / 8} for n, at in enumerate(times)]

        await asyncio.gather(*(flows.insert_many(of_pump(pump)) for pump in range(4)))
        cursor = flows.find({}, WITHOUT_ID, sort=["pump", "time"], batch_size=300)
        report(f"read with {compressor}", await cursor.to_list())
        streamed = flows.find({}, WITHOUT_ID, cursor_type=CursorType.EXHAUST).sort(["pump", "time"])
        report(f"exhaust with {compressor}", await streamed.batch_size(70).to_list())


async def keep_to_the_stable_api(uri: str) -> None:
    async with Client(uri, server_api=ServerApi("1", strict=True, deprecation_errors=True)) as client:
        stock = client["async"]["stock"]
        await stock.insert_many([{"_id": n, "left": n % 3} for n in range(9)], comment="stocktaking")
        writes: list[InsertOne[Document] | UpdateOne | DeleteMany] = [
            InsertOne[Document]({"_id": 9, "left": 1}, namespace=stock.full_name),
            UpdateOne({"_id": 10}, {"$inc": {"left": 4}}, upsert=True, namespace=stock.full_name),
            DeleteMany({"left": 0}, namespace=stock.full_name),
        ]
        done = await client.bulk_write(writes)
        report("bulk write", [{"counts": [done.inserted_count, done.upserted_count, done.deleted_count]}])
        report("read in API version 1", await stock.find(comment={"why": "check"}).sort("_id").to_list())
        try:
            await client.admin.command("serverStatus")
        except OperationFailure as error:
            report("a command outside the API", [{"code": error.code}])


async def read_own_writes(client: Client) -> None:
    concerns = client["async"].with_options(
        write_concern=WriteConcern(w="majority", j=True), read_concern=ReadConcern("majority")
    )
    async with client.start_session(causal_consistency=True) as session:
        times = []
        for _ in range(3):
            await concerns.counters.update_one({"_id": 1}, {"$inc": {"n": 1}}, upsert=True, session=session)
            times.append(session.operation_time)
            report("read in a session", await concerns.counters.find(session=session).to_list())
        # A lone mongod has no cluster time to compare with.
        if await client.is_mongos:
            first, second, third = times
            assert first and second and third and first < second < third, times
            assert session.cluster_time and session.cluster_time["clusterTime"] >= third


async def keep_a_file(database: AsyncDatabase[Document]) -> None:
    bucket, content = AsyncGridFSBucket(database), random.Random(1).randbytes(1_500_000)
    file_id = await bucket.upload_from_stream("firmware", content, metadata={"release": 3})
    await bucket.rename(file_id, "firmware.bin")
    file = await bucket.open_download_stream_by_name("firmware.bin")
    assert await file.read() == content
    await file.seek(1_000_000)
    report("read a part of a file", [{"sha256": hashlib.sha256(await file.read(300_000)).hexdigest()}])
    report("files", await database.fs.files.find({}, WITHOUT_ID | {"uploadDate": False}).to_list())
    await bucket.delete(file_id)
    report("delete a file", [{"chunks": await database.fs.chunks.count_documents({})}])


async def main(uri: str) -> None:
    for compressor in ("snappy", "zlib", "zstd"):
        await load_compressed(uri, compressor)
    await keep_to_the_stable_api(uri)
    async with Client(uri) as client:
        await read_own_writes(client)
        await keep_a_file(client["async"])


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
