package levee.clients;

import io.lettuce.core.Consumer;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisFuture;
import io.lettuce.core.StreamMessage;
import io.lettuce.core.XGroupCreateArgs;
import io.lettuce.core.XReadArgs;
import io.lettuce.core.XReadArgs.StreamOffset;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.pubsub.RedisPubSubAdapter;
import io.lettuce.core.pubsub.StatefulRedisPubSubConnection;
import java.net.URI;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;

final class LettuceDriver implements Driver {
    private final RedisClient client;
    private final StatefulRedisConnection<String, String> connection;
    private final RedisCommands<String, String> redis;

    LettuceDriver(URI server) {
        client = RedisClient.create(server.toString());
        connection = client.connect();
        redis = connection.sync();
    }

    @Override
    public String get(String key) {
        return redis.get(key);
    }

    @Override
    public Map<String, String> hash(String key) {
        return redis.hgetall(key);
    }

    @Override
    public boolean delete(String key) {
        return redis.del(key) == 1;
    }

    @Override
    public List<Object> pipeline(String key, String counter) throws InterruptedException, ExecutionException {
        connection.setAutoFlushCommands(false);
        RedisFuture<String> value = connection.async().get(key);
        RedisFuture<Long> count = connection.async().incr(counter);
        connection.flushCommands();
        connection.setAutoFlushCommands(true);
        return Arrays.asList(value.get(), count.get());
    }

    @Override
    public List<Object> transaction(String key, String counter) {
        redis.multi();
        redis.get(key);
        redis.incr(counter);
        return redis.exec().stream().toList();
    }

    @Override
    public void subscribe(String channel, java.util.function.Consumer<String> listener) {
        StatefulRedisPubSubConnection<String, String> subscriber = client.connectPubSub();
        subscriber.addListener(new RedisPubSubAdapter<>() {
            @Override
            public void message(String from, String message) {
                listener.accept(message);
            }
        });
        subscriber.sync().subscribe(channel);
    }

    @Override
    public long publish(String channel, String message) {
        return redis.publish(channel, message);
    }

    @Override
    public void createGroup(String stream, String group) {
        redis.xgroupCreate(StreamOffset.latest(stream), group, XGroupCreateArgs.Builder.mkstream());
    }

    @Override
    @SuppressWarnings("unchecked") // xreadgroup takes generic varargs
    public Map<String, String> consume(String stream, String group) {
        XReadArgs one = XReadArgs.Builder.block(Main.PATIENCE).count(1);
        StreamMessage<String, String> entry =
                redis.xreadgroup(Consumer.from(group, "lettuce"), one, StreamOffset.lastConsumed(stream)).get(0);
        redis.xack(stream, group, entry.getId());
        return entry.getBody();
    }

    @Override
    public void openConnections(int count, String key) {
        for (int i = 0; i < count; i++) {
            client.connect().sync().get(key);
        }
    }
}
