package com.example.shop;

import cn.hutool.core.bean.BeanUtil;
import cn.hutool.json.JSONObject;
import cn.hutool.json.JSONUtil;
import java.time.Duration;
import java.time.LocalDateTime;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.springframework.context.annotation.Profile;
import org.springframework.core.task.TaskExecutor;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.stereotype.Service;

/** The service before Levee: it loads, fills and guards its own cache. */
@Service
@Profile("!levee")
class OwnCacheLookups implements Lookups {
    private static final Duration TTL = Duration.ofMinutes(30);
    private static final Duration ABSENT_TTL = Duration.ofMinutes(2);
    private static final Duration LOCK_TTL = Duration.ofSeconds(10);

    private final StringRedisTemplate redis;
    private final Tables tables;
    private final TaskExecutor background;

    OwnCacheLookups(StringRedisTemplate redis, Tables tables, TaskExecutor background) {
        this.redis = redis;
        this.tables = tables;
        this.background = background;
    }

    /** Logical expiry: the key has no TTL, and an old value is served while one caller rebuilds it. */
    @Override
    public Optional<Product> product(long id) {
        String json = redis.opsForValue().get("cache:product:" + id);
        if (json == null) {
            return rebuildProduct(id);
        }
        if (json.isEmpty()) {
            return Optional.empty();
        }
        JSONObject cached = JSONUtil.parseObj(json);
        String lock = "lock:product:" + id;
        if (cached.getLocalDateTime("expireTime", null).isBefore(LocalDateTime.now())
                && redis.opsForValue().setIfAbsent(lock, "1", LOCK_TTL)) {
            background.execute(() -> {
                try {
                    rebuildProduct(id);
                } finally {
                    redis.delete(lock);
                }
            });
        }
        return Optional.of(cached.getBean("data", Product.class));
    }

    private Optional<Product> rebuildProduct(long id) {
        Optional<Product> product = tables.product(id);
        if (product.isEmpty()) {
            redis.opsForValue().set("cache:product:" + id, "", ABSENT_TTL);
        } else {
            JSONObject cached = new JSONObject()
                    .set("data", product.get())
                    .set("expireTime", LocalDateTime.now().plus(TTL));
            redis.opsForValue().set("cache:product:" + id, cached.toString());
        }
        return product;
    }

    @Override
    public Optional<Customer> customer(long id) {
        String key = "customer:" + id;
        Map<Object, Object> cached = redis.opsForHash().entries(key);
        if (!cached.isEmpty()) {
            return Optional.of(JSONUtil.parseObj(cached).toBean(Customer.class));
        }
        Optional<Customer> customer = tables.customer(id);
        if (customer.isPresent()) {
            Map<String, String> fields = new LinkedHashMap<>();
            BeanUtil.beanToMap(customer.get(), false, true).forEach((name, v) -> fields.put(name, v.toString()));
            redis.opsForHash().putAll(key, fields);
            redis.expire(key, TTL);
        }
        return customer;
    }

    /** Two callers that miss together both push, and the list then has each type twice until it expires. */
    @Override
    public List<ShopType> shopTypes() {
        List<String> cached = redis.opsForList().range("cache:shop-types", 0, -1);
        if (!cached.isEmpty()) {
            return cached.stream().map(json -> JSONUtil.toBean(json, ShopType.class)).toList();
        }
        List<ShopType> types = tables.shopTypes();
        if (!types.isEmpty()) {
            redis.opsForList().rightPushAll("cache:shop-types", types.stream().map(JSONUtil::toJsonStr).toList());
            redis.expire("cache:shop-types", TTL);
        }
        return types;
    }
}
