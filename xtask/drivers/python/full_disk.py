"""Fills a small file system under balde, which must go on serving, and take writes again once there is room.

It mounts the file system, so it has to run in a mount namespace of its own.

Usage: unshare --map-root-user --mount python full_disk.py BALDE
"""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import OperationFailure

from transcript import START, Document

OUT_OF_DISK_SPACE = 14031
BATCH_ROWS = 200


@contextlib.contextmanager
def serve(binary: str, folder: Path) -> Iterator[Database[Document]]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([binary, "serve", "--dbpath", folder, "--port", str(port)]) as server:
        try:
            yield MongoClient[Document]("127.0.0.1", port).test
            assert server.poll() is None
        finally:
            server.kill()


def try_insert(collection: Collection[Document]) -> bool:
    try:
        collection.insert_many({"t": START, "noise": os.urandom(1000)} for _ in range(BATCH_ROWS))
    except OperationFailure as error:
        assert error.code == OUT_OF_DISK_SPACE, error
        return False
    return True


def fill(collection: Collection[Document]) -> int:
    batches = 0
    while try_insert(collection):
        batches += 1
    return batches * BATCH_ROWS


def wait_for_room(collection: Collection[Document]) -> int:
    deadline = time.monotonic() + 20
    while not try_insert(collection):
        assert time.monotonic() < deadline, "writes did not resume"
        time.sleep(0.1)
    return BATCH_ROWS


def check(binary: str, disk: Path) -> None:
    (disk / "other").write_bytes(bytes(16 << 20))
    with serve(binary, disk / "data") as db:
        kept, dropped = (
            db.create_collection(name, timeseries={"timeField": "t"}) for name in ("kept", "dropped")
        )
        rows = wait_for_room(kept)
        acknowledged = fill(dropped)
        assert len(list(dropped.find())) == acknowledged
        dropped.drop()
        rows += wait_for_room(kept) + fill(kept)
    with serve(binary, disk / "data") as db:
        assert db.kept.count_documents({}) == rows
        (disk / "other").unlink()
        assert rows + wait_for_room(db.kept) == db.kept.count_documents({})


def main(binary: str) -> None:
    with TemporaryDirectory() as disk:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
        try:
            check(binary, Path(disk))
        finally:
            subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
