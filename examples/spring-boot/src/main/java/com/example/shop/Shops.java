package com.example.shop;

import java.util.Optional;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;

/** The lookup by Spring Cache, which is the same with and without Levee. */
@Service
public class Shops {
    private final Tables tables;

    Shops(Tables tables) {
        this.tables = tables;
    }

    /** Behind Levee the cache never misses, so the body does not run. */
    @Cacheable("shop")
    public Optional<Shop> byId(long id) {
        return tables.shop(id);
    }
}
