// Times reads through one ioredis connection, as test/bench/suite_drivers.go describes.
import { createInterface } from "node:readline";
import Redis from "ioredis";
import mysql from "mysql2/promise";

const database = mysql.createPool({ uri: process.argv[2], connectionLimit: 50, allowPublicKeyRetrieval: true });

async function read(cache, key, id, loads) {
  if ((await cache.get(key)) !== null) return;
  if (!loads) throw new Error(`${key} is missing`);
  const [[row]] = await database.execute("SELECT body FROM item WHERE id = ?", [id]);
  await cache.set(key, row.body, "EX", 1800);
}

async function time({ addr, prefix, loads, threads, ids }) {
  const cache = new Redis(`redis://${addr}`);
  await cache.ping();
  const began = performance.now();
  let next = 0;
  const thread = async () => {
    while (next < ids.length) {
      const id = ids[next++];
      await read(cache, prefix + id, id, loads);
    }
  };
  await Promise.all(Array.from({ length: threads }, thread));
  const seconds = (performance.now() - began) / 1000;
  cache.disconnect();
  return seconds;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [addr, prefix, loads, threads, ...ids] = line.split(" ");
  console.log(await time({ addr, prefix, loads: loads === "true", threads: Number(threads), ids: ids.map(Number) }));
}
await database.end();
