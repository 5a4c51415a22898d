import { deepStrictEqual as want } from "node:assert";
import { EventEmitter, once } from "node:events";
import { createClient, RESP_TYPES } from "redis";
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

want(await client.bf.reserve("f", 0.01, 1000, { EXPANSION: 4 }), "OK");
want(await client.bf.add("f", "a"), true);
want(await client.bf.mAdd("f", ["a", "b"]), [false, true]);
want(await client.bf.insert("f", ["c"], { NOCREATE: true }), [true]);
want(await client.bf.exists("f", "c"), true);
want(await client.bf.mExists("f", ["b", "z"]), [true, false]);
want(await client.bf.card("f"), 3);
const info = await client.bf.info("f");
want([info.Capacity, info["Number of items inserted"], info["Expansion rate"]], [1000, 3, 4]);
const binary = client.withTypeMapping({ [RESP_TYPES.BLOB_STRING]: Buffer });
for (let part = await binary.bf.scanDump("f", 0); part.iterator; part = await binary.bf.scanDump("f", part.iterator)) {
  want(await client.bf.loadChunk("copy", part.iterator, part.chunk), "OK");
}
want(await client.bf.mExists("copy", ["b", "z"]), [true, false]);

await client.set("finished", String(await client.sendCommand(["CLIENT", "INFO"])));
await client.close();
