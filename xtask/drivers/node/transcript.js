// How a job tells what it saw: a line of Extended JSON for each step.

import { stdout } from "node:process";
import { BSON } from "mongodb";

/** @import { Document } from "mongodb" */

/**
 * @param {string} step
 * @param {Iterable<Document> | AsyncIterable<Document>} source
 */
export async function report(step, source) {
  const documents = [];
  for await (const document of source) documents.push(document);
  stdout.write(`${BSON.EJSON.stringify({ step, documents }, { relaxed: false })}\n`);
}
