package levee.objects;

import com.fasterxml.jackson.annotation.JsonTypeInfo;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializationFeature;
import com.fasterxml.jackson.databind.jsontype.BasicPolymorphicTypeValidator;
import com.fasterxml.jackson.databind.jsontype.PolymorphicTypeValidator;
import com.fasterxml.jackson.datatype.jsr310.JavaTimeModule;
import java.util.Objects;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.GenericJackson2JsonRedisSerializer;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;

/** Spring Cache with Jackson's typed JSON. */
final class SpringStore implements Store {
    private final Cache cache;

    SpringStore(RedisConnectionFactory redis, GenericJackson2JsonRedisSerializer json) {
        RedisCacheConfiguration configuration = RedisCacheConfiguration.defaultCacheConfig()
                .entryTtl(Main.TTL)
                .serializeValuesWith(SerializationPair.fromSerializer(json));
        cache = RedisCacheManager.builder(redis).cacheDefaults(configuration).build().getCache("item");
    }

    /** Spring's own mapper, with the least that it needs for java.time. */
    static GenericJackson2JsonRedisSerializer arrayDates() {
        return new GenericJackson2JsonRedisSerializer().configure(m -> m.registerModule(new JavaTimeModule()));
    }

    static GenericJackson2JsonRedisSerializer isoDates() {
        return arrayDates().configure(m -> m.disable(SerializationFeature.WRITE_DATES_AS_TIMESTAMPS));
    }

    /** An application's own mapper, which names only the classes that are not final. */
    static GenericJackson2JsonRedisSerializer ownMapper(JsonTypeInfo.As typing) {
        PolymorphicTypeValidator allowed = BasicPolymorphicTypeValidator.builder()
                .allowIfSubType("levee.objects.").allowIfSubType("java.util.").allowIfSubType("java.math.").build();
        return new GenericJackson2JsonRedisSerializer(new ObjectMapper()
                .registerModule(new JavaTimeModule())
                .activateDefaultTyping(allowed, ObjectMapper.DefaultTyping.NON_FINAL, typing));
    }

    @Override
    public void put(long id, Object value) {
        cache.put(id, value);
    }

    @Override
    public Object get(long id) {
        return Objects.requireNonNull(cache.get(id), "a miss").get();
    }
}
