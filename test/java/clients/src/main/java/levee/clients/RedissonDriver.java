package levee.clients;

import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.redisson.Redisson;
import org.redisson.api.BatchOptions;
import org.redisson.api.RBatch;
import org.redisson.api.RStream;
import org.redisson.api.RedissonClient;
import org.redisson.api.stream.StreamCreateGroupArgs;
import org.redisson.api.stream.StreamMessageId;
import org.redisson.api.stream.StreamReadGroupArgs;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/** Each object names StringCodec, because Redisson's default one reads only what Kryo wrote. */
final class RedissonDriver implements Driver {
    /** Redisson tells the owners of a lock apart by thread ID, and no thread has this one. */
    private static final long RIVAL = -2;

    private final Config config = new Config();
    private final RedissonClient redisson;
    private CompletableFuture<Boolean> rivalsTurn;

    RedissonDriver(URI server) {
        config.useSingleServer().setAddress(server.toString());
        redisson = Redisson.create(config);
    }

    @Override
    public String get(String key) {
        return redisson.<String>getBucket(key, StringCodec.INSTANCE).get();
    }

    @Override
    public Map<String, String> hash(String key) {
        return redisson.<String, String>getMap(key, StringCodec.INSTANCE).readAllMap();
    }

    @Override
    public boolean delete(String key) {
        return redisson.getBucket(key).delete();
    }

    @Override
    public List<Object> pipeline(String key, String counter) {
        return getAndIncrement(BatchOptions.defaults(), key, counter);
    }

    @Override
    public List<Object> transaction(String key, String counter) {
        BatchOptions atomic = BatchOptions.defaults().executionMode(BatchOptions.ExecutionMode.IN_MEMORY_ATOMIC);
        return getAndIncrement(atomic, key, counter);
    }

    private List<Object> getAndIncrement(BatchOptions options, String key, String counter) {
        RBatch batch = redisson.createBatch(options);
        batch.getBucket(key, StringCodec.INSTANCE).getAsync();
        batch.getAtomicLong(counter).incrementAndGetAsync();
        return new ArrayList<>(batch.execute().getResponses());
    }

    @Override
    public void subscribe(String channel, Consumer<String> listener) {
        redisson.getTopic(channel, StringCodec.INSTANCE)
                .addListener(String.class, (from, message) -> listener.accept(message));
    }

    @Override
    public long publish(String channel, String message) {
        return redisson.getTopic(channel, StringCodec.INSTANCE).publish(message);
    }

    @Override
    public void createGroup(String stream, String group) {
        redisson.getStream(stream).createGroup(StreamCreateGroupArgs.name(group).makeStream());
    }

    @Override
    public Map<String, String> consume(String stream, String group) {
        RStream<String, String> entries = redisson.getStream(stream, StringCodec.INSTANCE);
        StreamReadGroupArgs one = StreamReadGroupArgs.neverDelivered().count(1).timeout(Main.PATIENCE);
        Map.Entry<StreamMessageId, Map<String, String>> entry =
                entries.readGroup(group, "redisson", one).entrySet().iterator().next();
        entries.ack(group, entry.getKey());
        return entry.getValue();
    }

    @Override
    public void openConnections(int count, String key) {
        int each = config.useSingleServer().getConnectionMinimumIdleSize();
        for (int open = 0; open < count; open += each) {
            RedissonClient other = Redisson.create(config);
            for (int i = 0; i < each; i++) {
                other.getBucket(key, StringCodec.INSTANCE).get();
            }
        }
    }

    /** Takes a lock with no lease time, so that the watchdog keeps it. */
    void lock(String name) {
        redisson.getLock(name).lock();
    }

    void unlock(String name) {
        redisson.getLock(name).unlock();
    }

    /** Has another owner start to wait for the lock. */
    void queueRival(String name) {
        rivalsTurn = redisson.getLock(name).lockAsync(RIVAL).thenApply(nothing -> true).toCompletableFuture();
    }

    boolean rivalHasLock() {
        return rivalsTurn.getNow(false);
    }

    /** Gives up sooner than a rival would that missed the unlock's message, and waited for the lock to expire. */
    void awaitRival() throws Exception {
        rivalsTurn.get(config.getLockWatchdogTimeout() / 2, TimeUnit.MILLISECONDS);
    }
}
