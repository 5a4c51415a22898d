package com.example.shop;

import cn.hutool.json.JSONUtil;
import java.util.List;
import java.util.Optional;
import org.springframework.context.annotation.Profile;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.stereotype.Service;

/** What is left of {@link OwnCacheLookups} once Levee serves its keys. */
@Service
@Profile("levee")
class LeveeLookups implements Lookups {
    private final StringRedisTemplate redis;

    LeveeLookups(StringRedisTemplate redis) {
        this.redis = redis;
    }

    @Override
    public Optional<Product> product(long id) {
        return Optional.ofNullable(redis.opsForValue().get("cache:product:" + id))
                .filter(json -> !json.isEmpty())
                .map(json -> JSONUtil.parseObj(json).getBean("data", Product.class));
    }

    @Override
    public Optional<Customer> customer(long id) {
        return Optional.of(redis.opsForHash().entries("customer:" + id))
                .filter(fields -> !fields.isEmpty())
                .map(fields -> JSONUtil.parseObj(fields).toBean(Customer.class));
    }

    @Override
    public List<ShopType> shopTypes() {
        return redis.opsForList().range("cache:shop-types", 0, -1).stream()
                .map(json -> JSONUtil.toBean(json, ShopType.class))
                .toList();
    }
}
