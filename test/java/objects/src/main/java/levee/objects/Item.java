package levee.objects;

import java.math.BigDecimal;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.util.Arrays;
import java.util.Date;
import java.util.List;

/** A row of the table item. Like most entities it is no record and not final, which decides how Jackson types it. */
public class Item {
    public Long id;
    public Long shopId;
    public String title;
    public String note;
    public Integer stock;
    public BigDecimal price;
    public boolean listed;
    public Boolean fragile;
    public LocalDate bestBefore;
    public LocalDateTime createdAt;
    public Date soldAt;
    public Date updatedAt;

    static Item of(ResultSet row, int number) throws SQLException {
        Item item = new Item();
        item.id = row.getLong("id");
        item.shopId = row.getLong("shop_id");
        item.title = row.getString("title");
        item.note = row.getString("note");
        item.stock = row.getObject("stock", Integer.class);
        item.price = row.getBigDecimal("price");
        item.listed = row.getBoolean("is_listed");
        item.fragile = row.getObject("fragile", Boolean.class);
        item.bestBefore = row.getObject("best_before", LocalDate.class);
        item.createdAt = row.getObject("created_at", LocalDateTime.class);
        item.soldAt = date(row.getTimestamp("sold_at"));
        item.updatedAt = date(row.getTimestamp("updated_at"));
        return item;
    }

    /** Makes a plain Date of a Timestamp, as MyBatis does. */
    private static Date date(Date timestamp) {
        return timestamp == null ? null : new Date(timestamp.getTime());
    }

    /** A Date counts by its milliseconds, so that toString shows any difference that equals finds. */
    private List<Object> fields() {
        return Arrays.asList(id, shopId, title, note, stock, price, listed, fragile, bestBefore, createdAt,
                soldAt == null ? null : soldAt.getTime(), updatedAt.getTime());
    }

    @Override
    public boolean equals(Object other) {
        return other instanceof Item item && fields().equals(item.fields());
    }

    @Override
    public int hashCode() {
        return fields().hashCode();
    }

    @Override
    public String toString() {
        return fields().toString();
    }
}
