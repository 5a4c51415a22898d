package levee.objects;

import com.fasterxml.jackson.annotation.JsonTypeInfo.As;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/**
 * Lets a test cache rows with real libraries, and compare the objects that they read back. The argument is a JDBC
 * URL. Each line of input is a step, and the Nth is answered by a line "#N result", or "#N threw exception".
 *
 * <pre>
 * cache LIBRARY COLUMN ID SERVER             caches the item with that id, or the list with that shop_id
 * compare LIBRARY COLUMN ID SERVER OTHER     reads the ID from two servers
 * disconnect
 * </pre>
 */
public final class Main {
    static final Duration TTL = Duration.ofMinutes(30);

    private final JdbcTemplate jdbc;
    private final Map<String, LettuceConnectionFactory> servers = new HashMap<>();

    private Main(String jdbcUrl) {
        jdbc = new JdbcTemplate(new SingleConnectionDataSource(jdbcUrl, true));
    }

    public static void main(String[] args) throws IOException {
        Main main = new Main(args[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int number = 0;
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            number++;
            System.out.println("#" + number + " " + main.answer(line.split(" ")));
        }
        System.exit(0); // Lettuce's threads would keep the JVM
    }

    private String answer(String[] step) {
        try {
            return switch (step[0]) {
                case "cache" -> cache(store(step[1], step[4]), step[2], Long.parseLong(step[3]));
                case "compare" ->
                    compare(store(step[1], step[4]), store(step[1], step[5]), Long.parseLong(step[3]));
                case "disconnect" -> disconnect();
                default -> throw new IllegalArgumentException("unknown step " + step[0]);
            };
        } catch (RuntimeException e) {
            e.printStackTrace();
            return "threw " + e;
        }
    }

    private String cache(Store store, String column, long id) {
        store.put(id, load(column, id));
        return "done";
    }

    private String compare(Store store, Store other, long id) {
        Object first = store.get(id);
        Object second = other.get(id);
        if (Objects.equals(first, second)) {
            return first == null ? "both null" : "equal";
        }
        return first + " vs " + second;
    }

    private String disconnect() {
        servers.values().forEach(LettuceConnectionFactory::destroy);
        servers.clear();
        return "done";
    }

    private Object load(String column, long id) {
        List<Item> items = jdbc.query("SELECT * FROM item WHERE " + column + " = ? ORDER BY id", Item::of, id);
        if (items.isEmpty()) {
            return null;
        }
        return column.equals("id") ? items.get(0) : items;
    }

    private Store store(String library, String address) {
        RedisConnectionFactory redis = servers.computeIfAbsent(address, Main::connect);
        return switch (library) {
            case "jackson-iso-dates" -> new SpringStore(redis, SpringStore.isoDates());
            case "jackson-array-dates" -> new SpringStore(redis, SpringStore.arrayDates());
            case "jackson-own-mapper" -> new SpringStore(redis, SpringStore.ownMapper(As.PROPERTY));
            case "jackson-wrapper-array" -> new SpringStore(redis, SpringStore.ownMapper(As.WRAPPER_ARRAY));
            case "hutool" -> new HutoolStore(redis);
            default -> throw new IllegalArgumentException("unknown library " + library);
        };
    }

    private static LettuceConnectionFactory connect(String address) {
        LettuceConnectionFactory redis =
                new LettuceConnectionFactory(LettuceConnectionFactory.createRedisConfiguration("redis://" + address));
        redis.start();
        return redis;
    }
}
