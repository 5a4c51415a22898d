package levee.cacheable;

import java.util.List;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.jdbc.core.JdbcTemplate;

/** A service as applications write it. */
public class Shops {
    private static final String QUERY = "SELECT s.id, s.name, c.label FROM shops_shop s"
            + " JOIN shops_category c ON c.id = s.category_id WHERE s.id = ?";

    private final Runnable afterQuery;

    Shops(Runnable afterQuery) {
        this.afterQuery = afterQuery;
    }

    @Cacheable(cacheNames = "shop", key = "#p0")
    public Shop find(long id, JdbcTemplate database) {
        List<Shop> shops =
                database.query(QUERY, (row, n) -> new Shop(row.getLong(1), row.getString(2), row.getString(3)), id);
        afterQuery.run();
        return shops.isEmpty() ? null : shops.get(0);
    }
}
