package levee.clients;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.StatefulRedisConnection;
import io.lettuce.core.api.sync.RedisCommands;
import java.io.BufferedReader;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.Arrays;
import java.util.Collections;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;

/** Times reads through one Lettuce connection, as test/bench/suite_drivers.go describes. */
final class LettuceLoad {
    private static final int CONNECTIONS = 50;
    private static final int TTL_SECONDS = 1800;
    private static final int FIRST_ID = 4;

    private final RedisClient client = RedisClient.create();
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final BlockingQueue<PreparedStatement> queries = new ArrayBlockingQueue<>(CONNECTIONS);

    LettuceLoad(String jdbcUrl) throws SQLException {
        for (int i = 0; i < CONNECTIONS; i++) {
            queries.add(DriverManager.getConnection(jdbcUrl).prepareStatement("SELECT body FROM item WHERE id = ?"));
        }
    }

    void serve(BufferedReader input) throws Exception {
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String[] words = line.split(" ");
            RedisURI server = RedisURI.create("redis://" + words[0]);
            try (StatefulRedisConnection<String, String> connection = client.connect(server)) {
                System.out.println(time(connection.sync(), words));
            }
        }
    }

    private double time(RedisCommands<String, String> cache, String[] words) throws Exception {
        String prefix = words[1];
        boolean loads = Boolean.parseBoolean(words[2]);
        int threadCount = Integer.parseInt(words[3]);
        String[] ids = Arrays.copyOfRange(words, FIRST_ID, words.length);
        AtomicInteger next = new AtomicInteger();
        Callable<Void> thread = () -> {
            for (int n = next.getAndIncrement(); n < ids.length; n = next.getAndIncrement()) {
                read(cache, prefix + ids[n], ids[n], loads);
            }
            return null;
        };
        long began = System.nanoTime();
        for (Future<Void> ended : threads.invokeAll(Collections.nCopies(threadCount, thread))) {
            ended.get();
        }
        return (System.nanoTime() - began) / 1e9;
    }

    private void read(RedisCommands<String, String> cache, String key, String id, boolean loads) throws Exception {
        if (cache.get(key) != null) {
            return;
        }
        if (!loads) {
            throw new IllegalStateException(key + " is missing");
        }
        cache.setex(key, TTL_SECONDS, load(Integer.parseInt(id)));
    }

    private String load(int id) throws Exception {
        PreparedStatement query = queries.take();
        query.setInt(1, id);
        try (ResultSet rows = query.executeQuery()) {
            rows.next();
            return rows.getString(1);
        } finally {
            queries.add(query);
        }
    }
}
