package levee.clients;

import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.AbstractTransaction;
import redis.clients.jedis.JedisPubSub;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.Response;
import redis.clients.jedis.StreamEntryID;
import redis.clients.jedis.params.XReadGroupParams;
import redis.clients.jedis.resps.StreamEntry;

final class JedisDriver implements Driver {
    private final URI server;
    private final RedisClient redis;
    /** Keeps the garbage collector from closing their sockets. */
    private final List<RedisClient> others = new ArrayList<>();

    JedisDriver(URI server) {
        this.server = server;
        redis = RedisClient.create(server);
    }

    @Override
    public String get(String key) {
        return redis.get(key);
    }

    @Override
    public Map<String, String> hash(String key) {
        return redis.hgetAll(key);
    }

    @Override
    public boolean delete(String key) {
        return redis.del(key) == 1;
    }

    @Override
    public List<Object> pipeline(String key, String counter) {
        try (AbstractPipeline pipeline = redis.pipelined()) {
            Response<String> value = pipeline.get(key);
            Response<Long> count = pipeline.incr(counter);
            pipeline.sync();
            return Arrays.asList(value.get(), count.get());
        }
    }

    @Override
    public List<Object> transaction(String key, String counter) {
        try (AbstractTransaction transaction = redis.multi()) {
            transaction.get(key);
            transaction.incr(counter);
            return transaction.exec();
        }
    }

    @Override
    public void subscribe(String channel, Consumer<String> listener) throws InterruptedException {
        CountDownLatch confirmed = new CountDownLatch(1);
        JedisPubSub subscriber = new JedisPubSub() {
            @Override
            public void onSubscribe(String to, int channels) {
                confirmed.countDown();
            }

            @Override
            public void onMessage(String from, String message) {
                listener.accept(message);
            }
        };
        new Thread(() -> redis.subscribe(subscriber, channel)).start();
        confirmed.await();
    }

    @Override
    public long publish(String channel, String message) {
        return redis.publish(channel, message);
    }

    @Override
    public void createGroup(String stream, String group) {
        redis.xgroupCreate(stream, group, StreamEntryID.XGROUP_LAST_ENTRY, true);
    }

    @Override
    public Map<String, String> consume(String stream, String group) {
        XReadGroupParams one = XReadGroupParams.xReadGroupParams().block((int) Main.PATIENCE.toMillis()).count(1);
        Map<String, StreamEntryID> from = Map.of(stream, StreamEntryID.XREADGROUP_UNDELIVERED_ENTRY);
        StreamEntry entry = redis.xreadGroupAsMap(group, "jedis", one, from).get(stream).get(0);
        redis.xack(stream, group, entry.getID());
        return entry.getFields();
    }

    @Override
    public void openConnections(int count, String key) {
        for (int i = 0; i < count; i++) {
            RedisClient other = RedisClient.create(server);
            other.get(key);
            others.add(other);
        }
    }
}
