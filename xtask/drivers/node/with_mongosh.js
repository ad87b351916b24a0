// Sets up a new server that runs with --auth from mongosh, and then types at its prompt.
//
// Usage: node with_mongosh.js URI MONGOSH

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { argv, env, execPath, stdout } from "node:process";
import { report } from "./transcript.js";

// With these, mongosh calls nobody but the server.
const OFFLINE = { enableTelemetry: false, telemetryEndpoint: "", updateURL: "", snippetIndexSourceURLs: "" };
const TYPED = ["show dbs", "use garden", "show collections", "db.soil.find({}, {_id: 0, n: 1}).sort({n: 1})", "it"];

const [uri, program] = argv.slice(2);
const home = mkdtempSync(join(tmpdir(), "mongosh-"));

/**
 * @param {string[]} flags
 * @param {string} input
 * @returns {string}
 */
function mongosh(flags, input) {
  const variables = { HOME: home, PATH: env.PATH, MONGOSH_SKIP_NODE_VERSION_CHECK: "1" };
  const options = { env: variables, input, timeout: 120_000 };
  return execFileSync(execPath, [program, uri, ...flags], options).toString();
}

try {
  mkdirSync(join(home, ".mongodb/mongosh"), { recursive: true });
  writeFileSync(join(home, ".mongodb/mongosh/config"), JSON.stringify(OFFLINE));
  stdout.write(mongosh(["--quiet", "--file", join(import.meta.dirname, "in_mongosh.js")], ""));

  const screen = mongosh(["--username", "boss", "--password", "secret"], `${TYPED.join("\n")}\n`);
  const [banner, databases, , collections, ...pages] = screen.split(/^.*\b(?:test|garden)> /m);
  assert.match(banner, /Using MongoDB:\s+8\./);
  // mongod warns about the machine's settings, and mongosh about an old Node.
  if (screen.includes("mongos]")) assert.doesNotMatch(banner, /warning(?<!Deprecation warning)|error|emulation/i);
  assert.match(databases, /^garden +[1-9][\d.]* [KM]?i?B$/m);
  const lines = collections.split("\n").filter((line) => line && !line.startsWith("system."));
  await report("show collections", [{ lines: lines.map((line) => line.split(/ +/)) }]);
  assert.match(pages[1], /n: 39\b/);
  await report("page through a cursor", [{ pages }]);
} finally {
  rmSync(home, { recursive: true });
}
