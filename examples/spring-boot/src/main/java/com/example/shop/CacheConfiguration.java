package com.example.shop;

import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.time.Duration;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.serializer.GenericJackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;

/** Has Spring Cache keep Jackson's typed JSON. It caches nulls too, unless told not to. */
@Configuration
@EnableCaching
class CacheConfiguration {
    @Bean
    RedisCacheConfiguration typedJson() {
        GenericJackson2JsonRedisSerializer json = new GenericJackson2JsonRedisSerializer().configure(mapper ->
                mapper.registerModule(new JavaTimeModule()).disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS));
        return RedisCacheConfiguration.defaultCacheConfig()
                .entryTtl(Duration.ofMinutes(30))
                .serializeValuesWith(SerializationPair.fromSerializer(json));
    }
}
