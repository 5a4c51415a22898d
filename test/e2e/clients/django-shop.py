"""A Django application with the default Redis cache backend, as framework_test.go drives it.

The arguments are how it uses the cache (get_set, get_or_set or many), the Redis address, and the
URLs of the database and of its replica.
"""

import sys
import threading
from urllib.parse import urlsplit

import django
import pymysql
from django.apps import AppConfig
from django.conf import settings
from django.core.cache import cache
from django.db import connections, models

WAY, REDIS, PRIMARY, REPLICA = sys.argv[1:]


def database(url):
    parts = urlsplit(url)
    return {
        "ENGINE": "django.db.backends.mysql",
        "HOST": parts.hostname,
        "PORT": parts.port,
        "USER": parts.username,
        "PASSWORD": parts.password,
        "NAME": parts.path.removeprefix("/"),
    }


class Shops(AppConfig):
    name = "__main__"
    label = "shops"


pymysql.install_as_MySQLdb()
settings.configure(
    INSTALLED_APPS=["__main__.Shops"],
    DATABASES={"default": database(PRIMARY), "replica": database(REPLICA)},
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": f"redis://{REDIS}"}},
)
django.setup()


class Category(models.Model):
    label = models.CharField(max_length=50)


class Shop(models.Model):
    name = models.CharField(max_length=50)
    category = models.ForeignKey(Category, models.PROTECT)


# Both lists grow by one item for each event, which is safe among threads.
computations, results = [], []
released = threading.Event()
released.set()
workers = []


def compute(ids, alias):
    shops = Shop.objects.using(alias).select_related("category").in_bulk(ids)
    computations.append(ids)
    released.wait()
    return shops


def get_set(n, alias):
    missing = object()
    shop = cache.get(f"shop:{n}", missing)
    if shop is missing:
        shop = compute([n], alias).get(n)
        cache.set(f"shop:{n}", shop)
    return shop


def get_or_set(n, alias):
    return cache.get_or_set(f"shop:{n}", lambda: compute([n], alias).get(n))


def many(n, alias):
    """Reads a shop together with its branch, whose ID is higher by 1000."""
    ids = {f"shop:{i}": i for i in (n, n + 1000)}
    found = cache.get_many(ids)
    missing = {key: i for key, i in ids.items() if key not in found}
    if missing:
        shops = compute(list(missing.values()), alias)
        computed = {key: shops.get(i) for key, i in missing.items()}
        cache.set_many(computed)
        found |= computed
    return found[f"shop:{n}"]


def read(n, source="primary"):
    way = {"get_set": get_set, "get_or_set": get_or_set, "many": many}[WAY]
    shop = way(int(n), "replica" if source == "replica" else "default")
    return f"{shop.name}/{shop.category.label}" if shop else "none"


def start(n, count):
    together = threading.Barrier(int(count))

    def work():
        together.wait()
        try:
            results.append(read(n))
        except Exception as error:  # noqa: BLE001 - the test shows it
            results.append(f"raised {error!r}")
        connections.close_all()

    for _ in range(int(count)):
        workers.append(threading.Thread(target=work))
        workers[-1].start()
    return "done"


def hold():
    released.clear()
    return "done"


def release():
    released.set()
    return "done"


def join():
    while workers:
        workers.pop().join()
    distinct = sorted(set(results))
    results.clear()
    return ", ".join(distinct)


STEPS = {
    "read": read,
    "start": start,
    "hold": hold,
    "release": release,
    "join": join,
    "computations": lambda: len(computations),
    "finished": lambda: len(results),
}

print("Django", django.__version__)
for number, line in enumerate(sys.stdin, 1):
    name, *arguments = line.split()
    print(f"#{number} {STEPS[name](*arguments)}", flush=True)
