import { deepStrictEqual as want } from "node:assert";
import { once } from "node:events";
import Redis from "ioredis";
import { protocol, shop, url, version } from "./scene.js";

console.log("ioredis", version("ioredis"));
const client = new Redis(url, protocol ? { protocol } : {});
client.on("error", (error) => {
  throw error;
});

// A miss, a hit and an absent row.
want(await client.get("shop:1"), shop(1));
want(await client.get("shop:1"), shop(1));
want(await client.get("shop:999"), null);

want(await client.get("shop:2"), "outdated");
want(await client.del("shop:2"), 1);
want(await client.get("shop:2"), shop(2));

const succeeded = (...replies) => replies.map((reply) => [null, reply]);
want(await client.pipeline().get("shop:3").incr("count").get("shop:999").exec(), succeeded(shop(3), 1, null));
want(await client.multi().get("shop:4").incr("count").get("shop:999").exec(), succeeded(shop(4), 2, null));

const subscriber = client.duplicate();
await subscriber.subscribe("news");
const heard = once(subscriber, "message");
want(await client.publish("news", "hello"), 1);
want(await heard, ["news", "hello"]);
await subscriber.quit();

await client.set("finished", await client.client("INFO"));
await client.quit();
