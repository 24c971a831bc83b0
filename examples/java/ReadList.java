// Prints a user's items, one a line: java -cp 'target/dependency/*' ReadList.java server|cluster URL USER
import com.google.gson.Gson;
import java.net.URI;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.RedisClusterClient;
import redis.clients.jedis.UnifiedJedis;

public class ReadList {
    record Published(List<String> items) {}

    static final Gson GSON = new Gson();

    static List<String> fromServer(UnifiedJedis client, String user) {
        return firstList(client.mget("bpr:user:" + user, "bpr:trending").stream());
    }

    // The two keys are in different slots, so one MGET would be refused. The second GET is sent only if needed.
    static List<String> fromCluster(UnifiedJedis client, String user) {
        return firstList(Stream.of("bpr:user:" + user, "bpr:trending").map(client::get));
    }

    static List<String> firstList(Stream<String> values) {
        return values.filter(Objects::nonNull).findFirst()
            .map(value -> GSON.fromJson(value, Published.class).items())
            .orElse(List.of());
    }

    public static void main(String[] args) {
        boolean cluster = args[0].equals("cluster");
        URI url = URI.create(args[1]);
        try (UnifiedJedis client =
                cluster ? RedisClusterClient.create(new HostAndPort(url.getHost(), url.getPort())) : RedisClient.create(url)) {
            (cluster ? fromCluster(client, args[2]) : fromServer(client, args[2])).forEach(System.out::println);
        }
    }
}
