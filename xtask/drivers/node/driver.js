// Does a time series job with the Node driver, and prints what each step saw as a line of Extended JSON.
//
// Usage: node driver.js URI WEATHER_CSV

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { argv } from "node:process";
import { MongoBulkWriteError, MongoClient } from "mongodb";
import { report } from "./transcript.js";

/** @import { Collection, Db, Document } from "mongodb" */

const START_MS = Date.UTC(2025, 2, 1);
const HOUR_MS = 3_600_000;
// The driver makes other ids on each run. Unpromoted values keep their BSON types for the comparison.
const EXACT = { projection: { _id: 0 }, promoteValues: false };

/**
 * 20,000 readings of 20 meters in no order. The driver sends whole numbers as int32, so `power` mixes types.
 * @returns {Document[]}
 */
function generateReadings() {
  return Array.from({ length: 20_000 }, (_, index) => {
    const number = (index * 7919) % 20_000;
    return {
      time: new Date(START_MS + number * 3001),
      meter: { serial: number % 20, building: `building ${(number % 20) % 3}` },
      power: ((number * 37) % 1000) / 4,
      phases: [number % 5, { lag: number / 7 }],
      ...(number % 7 === 0 && { alarm: number % 14 === 0 ? null : "überlast" }),
    };
  });
}

/**
 * @param {string} path
 * @returns {Promise<Document[]>}
 */
async function readWeather(path) {
  const lines = (await readFile(path, "utf8")).trim().split(/\r?\n/);
  const [header, ...rows] = lines.map((line) => line.split(","));
  return rows.map((row) => {
    const { origin, time_hour: time, ...cells } = Object.fromEntries(header.map((name, i) => [name, row[i]]));
    const values = Object.entries(cells).flatMap(([name, cell]) => (cell === "NA" ? [] : [[name, Number(cell)]]));
    return { time: new Date(time), origin, ...Object.fromEntries(values) };
  });
}

/**
 * @param {Db} database
 * @returns {Promise<Collection>}
 */
async function loadAndQueryReadings(database) {
  const timeseries = { timeField: "time", metaField: "meter", granularity: "minutes" };
  const readings = await database.createCollection("readings", { timeseries });
  await report("create an index", [{ name: await readings.createIndex({ "meter.serial": 1, time: -1 }) }]);
  await report("load", [{ inserted: (await readings.insertMany(generateReadings())).insertedCount }]);

  await report("read all in batches", readings.find({}, EXACT).sort({ time: 1 }).batchSize(1500));
  await report("latest of a meter", readings.find({ "meter.serial": 7 }, EXACT).sort({ time: -1 }).limit(3));
  const hour = { $gte: new Date(START_MS + 2 * HOUR_MS), $lt: new Date(START_MS + 3 * HOUR_MS) };
  const chosen = readings.find({ time: hour, $or: [{ power: { $gt: 200 } }, { phases: { $in: [4] } }] }, EXACT);
  const projection = { _id: 0, power: 1, "phases.lag": 1 };
  await report("filter and project", chosen.project(projection).sort({ time: 1 }).skip(5).limit(50));
  const cursor = readings.find({}, EXACT).sort({ time: 1 }).batchSize(2);
  await report("close a cursor early", [{ first: (await cursor.next())?.time }]);
  await cursor.close();

  const withAlarm = await readings.countDocuments({ alarm: { $ne: null } });
  await report("count", [{ estimated: await readings.estimatedDocumentCount(), withAlarm }]);
  await report("distinct", [{ buildings: (await readings.distinct("meter.building")).sort() }]);

  const hourly = {
    _id: { building: "$meter.building", hour: { $dateTrunc: { date: "$time", unit: "hour" } } },
    mean: { $avg: "$power" },
    energy: { $sum: { $multiply: ["$power", 60] } },
    first: { $first: "$power" },
  };
  const pipeline = [{ $sort: { time: 1 } }, { $group: hourly }, { $sort: { _id: 1 } }];
  await report("aggregate by hour", readings.aggregate(pipeline, { batchSize: 10, promoteValues: false }));
  return readings;
}

/** @param {Collection} readings */
async function insertABadMeasurement(readings) {
  const batch = [new Date(START_MS), START_MS, new Date(START_MS)].map((time, n) => ({ time, meter: "mixed", n }));
  const error = await readings.insertMany(batch, { ordered: false }).catch((/** @type {unknown} */ e) => e);
  assert(error instanceof MongoBulkWriteError, "a measurement without a date was accepted");
  assert.deepEqual([error.writeErrors].flat().map(({ index, code }) => [index, code]), [[1, 2]]);
  await report("a bad measurement", [{ inserted: error.insertedCount }]);
  await report("its neighbours", readings.find({ meter: "mixed" }, EXACT).sort({ n: 1 }));
}

/**
 * @param {Db} database
 * @param {string} path
 */
async function loadAndQueryWeather(database, path) {
  const timeseries = { timeField: "time", metaField: "origin", granularity: "hours" };
  const weather = await database.createCollection("weather", { timeseries });
  const { insertedCount } = await weather.insertMany(await readWeather(path));
  await report("load the weather", [{ inserted: insertedCount }]);
  await report("read the weather", weather.find({}, EXACT).sort({ origin: 1, time: 1 }));

  const week = { $dateTrunc: { date: "$time", unit: "week", timezone: "America/New_York", startOfWeek: "monday" } };
  const weekly = { _id: week, gust: { $max: "$wind_gust" }, rain: { $sum: "$precip" }, temp: { $avg: "$temp" } };
  const pipeline = [{ $match: { origin: { $in: ["JFK", "LGA"] } } }, { $group: weekly }, { $sort: { _id: 1 } }];
  await report("weekly weather", weather.aggregate(pipeline, { promoteValues: false }));
}

/**
 * @param {string} step
 * @param {Db} database
 */
async function reportListings(step, database) {
  const listed = await database.listCollections({ type: "timeseries" }, { nameOnly: false }).toArray();
  await report(`collections ${step}`, byName(listed.map(({ name, type, options }) => ({ name, type, options }))));
  const { databases } = await database.admin().listDatabases();
  await report(`databases ${step}`, [{ listed: databases.some(({ name }) => name === database.databaseName) }]);
}

/**
 * @param {Document[]} entries
 * @returns {Document[]}
 */
function byName(entries) {
  return entries.toSorted((left, right) => left.name.localeCompare(right.name));
}

const [uri, weatherCsv] = argv.slice(2);
const client = new MongoClient(uri);
try {
  const database = client.db("node");
  const readings = await loadAndQueryReadings(database);
  await insertABadMeasurement(readings);
  await loadAndQueryWeather(database, weatherCsv);

  await report("indexes", byName((await readings.indexes()).map(({ name, key }) => ({ name, key }))));
  await reportListings("after loading", database);
  await readings.drop();
  await report("read a dropped collection", readings.find());
  await reportListings("after a drop", database);
  await database.dropDatabase();
  await reportListings("after dropping the database", database);
} finally {
  await client.close();
}
