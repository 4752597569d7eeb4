import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * Usage: CountValues BOOTSTRAP INPUT OUTPUT STATE_DIR GROUP_PROTOCOL. An exactly-once Kafka Streams
 * application, with a repartition topic and a changelog, that counts equal values until it is
 * terminated.
 */
public class CountValues {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream(arguments[1])
                .groupBy((key, value) -> value)
                .count()
                .toStream()
                .mapValues(count -> count.toString())
                .to(arguments[2]);

        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", "count-" + arguments[1]);
        settings.put("state.dir", arguments[3]);
        settings.put("group.protocol", arguments[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        new KafkaStreams(builder.build(), settings).start();
    }
}
