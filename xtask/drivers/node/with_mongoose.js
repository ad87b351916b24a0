// Keeps rooms and their temperatures with Mongoose.
//
// Usage: node with_mongoose.js URI

import assert from "node:assert/strict";
import { argv } from "node:process";
import mongoose, { Schema } from "mongoose";
import { report } from "./transcript.js";

const START_MS = Date.UTC(2025, 2, 1);

const roomSchema = new Schema({ _id: Number, name: { type: String, unique: true }, keys: [String] });
const temperatureSchema = new Schema(
  { time: Date, room: { type: Number, ref: "Room" }, celsius: Number },
  { timeseries: { timeField: "time", metaField: "room" }, expireAfterSeconds: 40 * 365 * 86_400 },
).index({ room: 1, celsius: -1 });

async function start() {
  const connection = await mongoose.createConnection(argv[2], { dbName: "mongoose" }).asPromise();
  const Room = connection.model("Room", roomSchema);
  const Temperature = connection.model("Temperature", temperatureSchema);
  await Promise.all([Room.init(), Temperature.init()]);
  return { connection, Room, Temperature };
}

// The second start meets the collections and indexes of the first.
await (await start()).connection.close();
const { connection, Room, Temperature } = await start();
try {
  const [hall] = await Room.create(["hall", "cellar", "attic"].map((name, _id) => ({ _id, name })));
  const duplicate = await Room.create({ _id: 9, name: "hall" }).catch((error) => error);
  await report("a duplicate", [{ code: duplicate.code, pattern: duplicate.keyPattern, key: duplicate.keyValue }]);
  hall.keys.push("front", "back");
  await hall.save();
  await Room.findOneAndUpdate({ _id: 3 }, { name: "shed" }, { upsert: true });
  await report("rooms", await Room.find().sort("_id").lean());

  const minutes = Array.from({ length: 900 }, (_, n) => n);
  const [first] = await Temperature.insertMany(
    minutes.map((n) => ({ time: new Date(START_MS + n * 60_000), room: n % 3, celsius: (n % 97) / 4 })),
  );
  assert.deepEqual((await Temperature.findById(first._id))?.toObject(), first.toObject());
  const warm = Temperature.find({ celsius: { $gt: 23 } }, "-_id").sort("-time");
  await report("populate", await warm.populate("room", "name").lean());
  await report("delete a room's series", [await Temperature.deleteMany({ room: 2 })]);
  const means = Temperature.aggregate().group({ _id: "$room", mean: { $avg: "$celsius" } });
  await report("means", means.sort("_id").cursor({ batchSize: 1 }));

  await report("indexes to change", [await Room.diffIndexes(), await Temperature.diffIndexes()]);
  await report("definition", [await Temperature.collection.options(), ...(await Temperature.listIndexes())]);
} finally {
  await connection.close();
}
