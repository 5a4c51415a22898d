package levee.clients;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.TreeMap;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/**
 * Lets a test work a Redis client. The arguments are the client's name and a redis:// URL. Each line of input is a
 * step, and the Nth is answered by a line "#N result", or "#N threw exception". With "load" and a JDBC URL, it runs
 * LettuceLoad instead.
 */
public final class Main {
    static final Duration PATIENCE = Duration.ofSeconds(30);

    private final Driver driver;
    private final BlockingQueue<String> messages = new LinkedBlockingQueue<>();

    private Main(String client, URI server) {
        driver = switch (client) {
            case "Lettuce" -> new LettuceDriver(server);
            case "Jedis" -> new JedisDriver(server);
            case "Redisson" -> new RedissonDriver(server);
            default -> throw new IllegalArgumentException("unknown client " + client);
        };
    }

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        if ("load".equals(args[0])) {
            new LettuceLoad(args[1]).serve(input);
            System.exit(0);
        }
        Main main = new Main(args[0], URI.create(args[1]));
        int number = 0;
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            number++;
            System.out.println("#" + number + " " + main.answer(line.split(" ")));
        }
        System.exit(0); // the clients' threads would keep the JVM
    }

    private Object answer(String[] step) {
        try {
            return query(step);
        } catch (Exception e) {
            e.printStackTrace();
            return "threw " + e;
        }
    }

    private Object query(String[] step) throws Exception {
        return switch (step[0]) {
            case "get" -> driver.get(step[1]);
            case "hash" -> new TreeMap<>(driver.hash(step[1]));
            case "delete" -> driver.delete(step[1]);
            case "pipeline" -> driver.pipeline(step[1], step[2]);
            case "transaction" -> driver.transaction(step[1], step[2]);
            case "publish" -> driver.publish(step[1], step[2]);
            case "next-message" -> messages.poll(PATIENCE.toSeconds(), TimeUnit.SECONDS);
            case "consume" -> driver.consume(step[1], step[2]);
            case "rival-has-lock" -> redisson().rivalHasLock();
            default -> {
                act(step);
                yield "done";
            }
        };
    }

    private void act(String[] step) throws Exception {
        switch (step[0]) {
            case "subscribe" -> driver.subscribe(step[1], messages::add);
            case "create-group" -> driver.createGroup(step[1], step[2]);
            case "open-connections" -> driver.openConnections(Integer.parseInt(step[1]), step[2]);
            case "lock" -> redisson().lock(step[1]);
            case "unlock" -> redisson().unlock(step[1]);
            case "queue-rival" -> redisson().queueRival(step[1]);
            case "await-rival" -> redisson().awaitRival();
            default -> throw new IllegalArgumentException("unknown step " + step[0]);
        }
    }

    private RedissonDriver redisson() {
        return (RedissonDriver) driver;
    }
}
