// The script that with_mongosh.js gives to mongosh, which awaits each call by itself.

/** @type {{ db: any, EJSON: any, print: (line: string) => void }} */
const shell = /** @type {any} */ (globalThis);
const admin = shell.db.getSiblingDB("admin");
const garden = shell.db.getSiblingDB("garden");

/**
 * @param {string} step
 * @param {object[]} documents
 */
function report(step, ...documents) {
  shell.print(shell.EJSON.stringify({ step, documents }, { relaxed: false }));
}

/**
 * @param {string} step
 * @param {() => unknown} attempt
 */
function reportRefusal(step, attempt) {
  try {
    attempt();
  } catch (error) {
    return report(step, { code: /** @type {{ code: number }} */ (error).code });
  }
  throw new Error(`${step} was accepted`);
}

/**
 * For numbers that differ between servers.
 * @param {Record<string, unknown>} numbers
 */
function requirePositive(numbers) {
  for (const [name, number] of Object.entries(numbers)) {
    if (!(Number(number) > 0)) throw new Error(`${name} is ${number}`);
  }
}

function makeUsers() {
  reportRefusal("read before any login", () => garden.beds.findOne());
  admin.createUser({ user: "boss", pwd: "secret", roles: ["root"] });
  reportRefusal("a wrong password", () => admin.auth("boss", "guess"));
  report("log in", admin.auth("boss", "secret"));
  garden.createUser({ user: "guest", pwd: "welcome", roles: [{ role: "read", db: "garden" }] });
  const { user, roles, mechanisms } = garden.getUser("guest");
  report("a user", { user, roles, mechanisms });
}

function load() {
  garden.createCollection("soil", { timeseries: { timeField: "time", metaField: "bed" } });
  const numbers = Array.from({ length: 300 }, (_, n) => n);
  garden.soil.insertMany(numbers.map((n) => ({ time: new Date(1.7e12 + n * 1000), bed: n % 3, n, wet: n / 8 })));
  garden.beds.insertMany(["kale", "leek", "pea"].map((crop, _id) => ({ _id, crop })));
  garden.beds.createIndex({ crop: 1 });
  garden.createView("wettest", "soil", [{ $group: { _id: "$bed", wet: { $max: "$wet" } } }]);
  report("read a view", ...garden.wettest.find().sort({ _id: 1 }).toArray());
}

function measure() {
  const { db, collections, views, objects, dataSize, storageSize, indexes, indexSize } = garden.stats();
  requirePositive({ collections, views, objects, dataSize, storageSize, indexes, indexSize });
  const beds = garden.beds.stats();
  requirePositive({ stored: beds.storageSize, indexed: beds.totalIndexSize, ...beds.indexSizes });
  report("stats", { db, count: beds.count, size: beds.size, indexes: Object.keys(beds.indexSizes) });
  const soil = garden.soil.stats();
  requirePositive({ size: soil.size, stored: soil.storageSize, buckets: soil.timeseries.bucketCount });

  const { queryPlanner, executionStats } = garden.beds.find({ crop: "leek" }).explain("executionStats");
  const { nReturned, totalDocsExamined } = executionStats;
  const usesIndex = JSON.stringify(queryPlanner.winningPlan).includes("crop_1");
  report("explain", { nReturned, totalDocsExamined, usesIndex });
  const plan = garden.soil.explain("executionStats").aggregate([{ $match: { bed: 1 } }]);
  const scan = plan.stages?.[0].$cursor ?? plan;
  requirePositive({ returned: scan.executionStats.nReturned, plan: Object.keys(scan.queryPlanner.winningPlan).length });
}

function watch() {
  const [own] = admin.currentOp({ "command.aggregate": 1 }).inprog;
  report("currentOp", { active: own.active, op: own.op, ns: own.ns, users: own.effectiveUsers });
  const { uptimeMillis, connections, opcounters, mem } = admin.serverStatus();
  requirePositive({ uptimeMillis, open: connections.current, inserts: opcounters.insert, memory: mem.resident });
}

function visitAsGuest() {
  admin.logout();
  garden.auth("guest", "welcome");
  report("a guest's view", { databases: garden.getMongo().getDBNames(), rows: garden.soil.countDocuments() });
  reportRefusal("a guest's drop", () => garden.beds.drop());
}

makeUsers();
load();
measure();
watch();
visitAsGuest();
