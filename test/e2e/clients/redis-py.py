"""redis-py against LEVEE_URL, in the scene that clients_test.go describes."""

import os

import redis

print("redis-py", redis.__version__)


def shop(n):
    return b'{"id":%d,"name":"Shop no. %d."}' % (n, n)


def want(step, got, expected):
    if got != expected:
        raise SystemExit(f"{step}: got {got!r}, want {expected!r}")


options = {"protocol": int(os.environ["RESP"])} if os.environ.get("RESP") else {}
client = redis.Redis.from_url(os.environ["LEVEE_URL"], **options)

want("miss", client.get("shop:1"), shop(1))
want("hit", client.get("shop:1"), shop(1))
want("absent", client.get("shop:999"), None)

want("before DEL", client.get("shop:2"), b"outdated")
want("DEL", client.delete("shop:2"), 1)
want("after DEL", client.get("shop:2"), shop(2))

pipeline = client.pipeline(transaction=False).get("shop:3").incr("count").get("shop:999")
want("pipeline", pipeline.execute(), [shop(3), 1, None])

transaction = client.pipeline().get("shop:4").incr("count").get("shop:999")
want("transaction", transaction.execute(), [shop(4), 2, None])

with client.pubsub() as news:
    news.subscribe("news")
    want("SUBSCRIBE", news.get_message(timeout=None)["type"], "subscribe")
    want("PUBLISH", client.publish("news", "hello"), 1)
    want("message", news.get_message(timeout=None)["data"], b"hello")

client.set("finished", client.execute_command("CLIENT", "INFO"))
