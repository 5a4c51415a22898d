package levee.objects;

import cn.hutool.json.JSONUtil;
import java.util.Objects;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;

/** Hutool's JSON in a StringRedisTemplate, with an empty string for an ID that has no row. */
final class HutoolStore implements Store {
    private final StringRedisTemplate redis;

    HutoolStore(RedisConnectionFactory connections) {
        redis = new StringRedisTemplate(connections);
    }

    @Override
    public void put(long id, Object value) {
        redis.opsForValue().set("item::" + id, value == null ? "" : JSONUtil.toJsonStr(value), Main.TTL);
    }

    @Override
    public Object get(long id) {
        String json = Objects.requireNonNull(redis.opsForValue().get("item::" + id), "a miss");
        if (json.isEmpty()) {
            return null;
        }
        return JSONUtil.isTypeJSONArray(json) ? JSONUtil.toList(json, Item.class) : JSONUtil.toBean(json, Item.class);
    }
}
