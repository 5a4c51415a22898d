// A service that caches the rows of mysql2 as JSON, as objects_test.go describes.
import { inspect } from "node:util";
import Redis from "ioredis";
import mysql from "mysql2/promise";

const { binaryKey, ...options } = JSON.parse(process.env.OPTIONS);
// The test's server has no TLS, and Oracle MySQL's login then needs its public key.
const database = mysql.createPool({ uri: process.env.MYSQL_URL, allowPublicKeyRetrieval: true, ...options });
const cache = new Redis(`redis://${process.env.REDIS_ADDR}`);
let queries = 0;

async function load(id) {
  queries++;
  const key = binaryKey ? Buffer.from(id.replaceAll("-", ""), "hex") : id;
  const [[row]] = await database.query("SELECT * FROM product WHERE id = ?", [key]);
  if (!row) return null;
  return binaryKey ? { ...row, id } : row;
}

async function product(id) {
  const cached = await cache.get(`product:${id}`);
  if (cached !== null) return JSON.parse(cached);
  const row = await load(id);
  await cache.set(`product:${id}`, JSON.stringify(row), "EX", row ? 3600 : 60);
  return row;
}

for (const id of process.argv.slice(2)) {
  console.log(inspect(await product(id), { sorted: true, depth: null, compact: true, breakLength: Infinity }));
}
console.log("queries:", queries);
await Promise.all([database.end(), cache.quit()]);
