package levee.cacheable;

import io.lettuce.core.api.StatefulConnection;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.TreeSet;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.commons.pool2.impl.GenericObjectPoolConfig;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettucePoolingClientConfiguration;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/**
 * Spring's cache with its defaults, Java serialisation over Lettuce, as test/e2e/framework_test.go drives it. The
 * arguments are the JDBC URLs of the database and of its replica. It has one further step:
 *
 * <pre>
 * connect SERVER shared|pooled|own     all threads share one connection, or each command borrows or opens one
 * </pre>
 */
public final class Main {
    private static final int MAX_POOLED = 32;

    private final JdbcTemplate primary;
    private final JdbcTemplate replica;
    private final AtomicInteger computations = new AtomicInteger();
    private final Queue<String> results = new ConcurrentLinkedQueue<>();
    private final List<Thread> workers = new ArrayList<>();
    private volatile CompletableFuture<Void> released = CompletableFuture.completedFuture(null);
    private Shops shops;

    @EnableCaching
    static class Caching {
    }

    private Main(String primaryUrl, String replicaUrl) {
        primary = new JdbcTemplate(new SingleConnectionDataSource(primaryUrl, true));
        replica = new JdbcTemplate(new SingleConnectionDataSource(replicaUrl, true));
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Main main = new Main(args[0], args[1]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int number = 0;
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            number++;
            System.out.println("#" + number + " " + main.answer(line.split(" ")));
        }
        System.exit(0); // Lettuce's threads would keep the JVM
    }

    private String answer(String[] step) throws InterruptedException {
        return switch (step[0]) {
            case "connect" -> connect(step[1], step[2]);
            case "read" -> read(Long.parseLong(step[1]), step.length > 2 ? replica : primary);
            case "start" -> start(Long.parseLong(step[1]), Integer.parseInt(step[2]));
            case "hold" -> hold();
            case "release" -> release();
            case "join" -> join();
            case "computations" -> computations.toString();
            case "finished" -> Integer.toString(results.size());
            default -> throw new IllegalArgumentException("unknown step " + step[0]);
        };
    }

    private String connect(String address, String connections) {
        LettuceConnectionFactory redis = new LettuceConnectionFactory(
                LettuceConnectionFactory.createRedisConfiguration("redis://" + address), client(connections));
        redis.setShareNativeConnection(connections.equals("shared"));
        redis.start();
        RedisCacheConfiguration cache = RedisCacheConfiguration.defaultCacheConfig().entryTtl(Duration.ofMinutes(5));

        AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();
        context.register(Caching.class);
        context.registerBean(CacheManager.class, () -> RedisCacheManager.builder(redis).cacheDefaults(cache).build());
        context.registerBean(Shops.class, () -> new Shops(this::countAndWait));
        context.refresh();
        shops = context.getBean(Shops.class);
        return "done";
    }

    private static LettuceClientConfiguration client(String connections) {
        if (!connections.equals("pooled")) {
            return LettuceClientConfiguration.defaultConfiguration();
        }
        var pool = new GenericObjectPoolConfig<StatefulConnection<?, ?>>();
        pool.setMaxTotal(MAX_POOLED);
        pool.setMaxIdle(MAX_POOLED);
        return LettucePoolingClientConfiguration.builder().poolConfig(pool).build();
    }

    private void countAndWait() {
        computations.incrementAndGet();
        released.join();
    }

    private String read(long id, JdbcTemplate database) {
        try {
            Shop shop = shops.find(id, database);
            return shop == null ? "none" : shop.name() + "/" + shop.category();
        } catch (RuntimeException e) {
            e.printStackTrace();
            return "threw " + e;
        }
    }

    private String start(long id, int count) {
        Phaser together = new Phaser(count);
        for (int i = 0; i < count; i++) {
            Thread worker = new Thread(() -> {
                together.arriveAndAwaitAdvance();
                results.add(read(id, primary));
            });
            workers.add(worker);
            worker.start();
        }
        return "done";
    }

    private String hold() {
        released = new CompletableFuture<>();
        return "done";
    }

    private String release() {
        released.complete(null);
        return "done";
    }

    private String join() throws InterruptedException {
        for (Thread worker : workers) {
            worker.join();
        }
        workers.clear();
        String distinct = String.join(", ", new TreeSet<>(results));
        results.clear();
        return distinct;
    }
}
