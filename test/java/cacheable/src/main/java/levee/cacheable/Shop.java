package levee.cacheable;

import java.io.Serializable;

/** What the application caches: a row, and the label of its category. */
public record Shop(long id, String name, String category) implements Serializable {
}
