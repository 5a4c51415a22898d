import { deepStrictEqual as want } from "node:assert";
import { EventEmitter, once } from "node:events";
import { createClient } from "redis";
import { protocol, shop, url, version } from "./scene.js";

console.log("node-redis", version("redis"));
const client = await createClient(protocol ? { url, RESP: protocol } : { url }).connect();

// A miss, a hit and an absent row.
want(await client.get("shop:1"), shop(1));
want(await client.get("shop:1"), shop(1));
want(await client.get("shop:999"), null);

want(await client.get("shop:2"), "outdated");
want(await client.del("shop:2"), 1);
want(await client.get("shop:2"), shop(2));

want(await client.multi().get("shop:3").incr("count").get("shop:999").execAsPipeline(), [shop(3), 1, null]);
want(await client.multi().get("shop:4").incr("count").get("shop:999").exec(), [shop(4), 2, null]);

const subscriber = await client.duplicate().connect();
const news = new EventEmitter();
await subscriber.subscribe("news", (message) => news.emit("message", message));
const heard = once(news, "message");
want(await client.publish("news", "hello"), 1);
want(await heard, ["hello"]);
await subscriber.close();

await client.set("finished", String(await client.sendCommand(["CLIENT", "INFO"])));
await client.close();
