"""Uses mongoimport, mongoexport, mongofiles and mongostat.

Usage: with_tools.py URI TOOLS_FOLDER WEATHER_CSV
"""

import json
import random
import re
import sys
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

from bson import json_util
from pymongo import MongoClient
from pymongo.database import Database

from programs import Tools
from transcript import WITHOUT_ID, Document, report


def import_and_export_weather(
    tools: Tools, database: Database[Document], source: Path, scratch: Path
) -> None:
    database.create_collection("weather", timeseries={"timeField": "time_hour", "metaField": "origin"})
    header, *rows = source.read_text().replace(",NA", ",").splitlines()
    types = {"time_hour": "date_go(2006-01-02T15:04:05Z)"}
    header = ",".join(f"{name}.{types.get(name, 'auto()')}" for name in header.split(","))
    file, chosen = scratch / "weather.csv", ["--db=tools", "--collection=weather"]
    file.write_text("\n".join([header, *rows[::10]]))
    tools.run(
        "mongoimport", *chosen, "--type=csv", "--headerline", "--columnsHaveTypes", "--ignoreBlanks", file
    )
    assert database.weather.count_documents({}) == len(rows[::10])

    chosen.append('--sort={"origin": 1, "time_hour": 1}')
    lines = tools.run("mongoexport", *chosen, "--jsonFormat=canonical").stdout.splitlines()
    report("export as JSON", (json_util.loads(line) | WITHOUT_ID for line in lines))
    columns = ["--type=csv", "--fields=time_hour,origin,temp,wind_gust", '--query={"temp": {"$gt": 80}}']
    report("export as CSV", [{"text": tools.run("mongoexport", *chosen, *columns, "--skip=3").stdout}])


def import_in_each_mode(tools: Tools, database: Database[Document], scratch: Path) -> None:
    file = scratch / "parts.json"
    modes = ["--drop", "--mode=insert", "--mode=upsert", "--mode=merge", "--mode=delete", "--drop"]
    for turn, mode in enumerate(modes):
        file.write_text("\n".join(json.dumps({"_id": turn + n, f"turn{turn}": n}) for n in range(3)))
        tools.run("mongoimport", "--db=tools", "--collection=parts", mode, file)
        report(f"import with {mode}", database.parts.find().sort("_id"))


def keep_a_file(tools: Tools, scratch: Path) -> None:
    sent, received = scratch / "sent", scratch / "received"
    sent.write_bytes(random.Random(1).randbytes(700_000))
    for _ in range(2):
        tools.run("mongofiles", "--db=tools", "--replace", f"--local={sent}", "put", "manual.pdf")
    tools.run("mongofiles", "--db=tools", f"--local={received}", "get", "manual.pdf")
    assert received.read_bytes() == sent.read_bytes()
    report("list files", [{"text": tools.run("mongofiles", "--db=tools", "list").stdout}])
    tools.run("mongofiles", "--db=tools", "delete", "manual.pdf")
    report("delete a file", [{"text": tools.run("mongofiles", "--db=tools", "list").stdout}])


def watch_inserts(tools: Tools, database: Database[Document]) -> None:
    is_over = threading.Event()

    def insert() -> None:
        while not is_over.wait(0.02):
            database.ticks.insert_one({})

    threading.Thread(target=insert, daemon=True).start()
    (row,) = json.loads(tools.run("mongostat", "--json", "--rowcount=1").stdout).values()
    is_over.set()
    assert 1 <= int(row["insert"]) <= 60 and int(row["conn"]) >= 2, row
    assert all(re.match(r"[1-9]", row[name]) for name in ("res", "vsize", "net_in", "net_out")), row
    report("mongostat", [{name: row[name] for name in ("query", "update", "delete")}])


def main(uri: str, folder: str, weather_csv: str) -> None:
    tools = Tools(Path(folder), uri)
    with MongoClient[Document](uri) as client, TemporaryDirectory() as scratch:
        import_and_export_weather(tools, client["tools"], Path(weather_csv), Path(scratch))
        import_in_each_mode(tools, client["tools"], Path(scratch))
        keep_a_file(tools, Path(scratch))
        watch_inserts(tools, client["tools"])


if __name__ == "__main__":
    main(*sys.argv[1:])
