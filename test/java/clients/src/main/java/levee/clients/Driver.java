package levee.clients;

import java.util.List;
import java.util.Map;
import java.util.function.Consumer;

/** A Redis client with its default settings, used as its own manual suggests. */
interface Driver {
    /** Returns the string, or null. */
    String get(String key);

    Map<String, String> hash(String key);

    /** Returns whether the key was there. */
    boolean delete(String key);

    /** Sends a GET and an INCR in one pipeline, and returns their replies. */
    List<Object> pipeline(String key, String counter) throws Exception;

    /** Sends a GET and an INCR between MULTI and EXEC, and returns their replies. */
    List<Object> transaction(String key, String counter);

    /** Returns once the server has confirmed the subscription. */
    void subscribe(String channel, Consumer<String> listener) throws InterruptedException;

    /** Returns how many subscribers got the message. */
    long publish(String channel, String message);

    /** Creates a consumer group, and its stream. */
    void createGroup(String stream, String group);

    /** Blocks until the group has a new entry, acknowledges it, and returns its fields. */
    Map<String, String> consume(String stream, String group);

    /** Keeps so many more connections open, each of which has read the key. */
    void openConnections(int count, String key) throws Exception;
}
