package com.example.shop;

import java.util.List;
import java.util.Optional;
import org.springframework.jdbc.core.simple.JdbcClient;
import org.springframework.stereotype.Repository;

@Repository
class Tables {
    private final JdbcClient jdbc;

    Tables(JdbcClient jdbc) {
        this.jdbc = jdbc;
    }

    Optional<Shop> shop(long id) {
        String columns = "id, name, type_id, open_hours, avg_price, is_open AS open, created_at";
        return jdbc.sql("SELECT " + columns + " FROM shop WHERE id = ?").param(id).query(Shop.class).optional();
    }

    Optional<Product> product(long id) {
        return jdbc.sql("SELECT * FROM product WHERE id = ?").param(id).query(Product.class).optional();
    }

    Optional<Customer> customer(long id) {
        return jdbc.sql("SELECT * FROM customer WHERE id = ?").param(id).query(Customer.class).optional();
    }

    List<ShopType> shopTypes() {
        return jdbc.sql("SELECT * FROM shop_type ORDER BY sort").query(ShopType.class).list();
    }
}
