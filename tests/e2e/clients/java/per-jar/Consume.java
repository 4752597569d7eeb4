import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Consumer driver for the Java client from 0.9 on; rig/consumer.py describes the interface. */
public class Consume {
    public static void main(String[] arguments) throws ReflectiveOperationException {
        var options = new Options(arguments);
        var input = new Thread(() -> new Scanner(System.in).hasNextLine());
        input.setDaemon(true);
        input.start();
        try (var consumer = open(options)) {
            String reported = "";
            while (input.isAlive()) {
                var records = poll(consumer);
                String assigned = "assigned";
                for (var each : consumer.assignment()) {
                    assigned += " " + each.partition();
                }
                if (!assigned.equals(reported)) {
                    System.out.println(reported = assigned);
                }
                for (var record : records) {
                    System.out.printf("record %d %d %d %s %s%n", record.partition(), record.offset(),
                            timestamp(record), hex(record.key()), hex(record.value()));
                }
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    static KafkaConsumer<byte[], byte[]> open(Options options) {
        var settings = new Properties();
        settings.put("group.id", options.get("group"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", "false");
        settings.put("heartbeat.interval.ms", "200");
        settings.put("fetch.max.wait.ms", "100");
        var bytes = new ByteArrayDeserializer();
        if ("consumer".equals(options.applyTo(settings).get("group.protocol"))) {
            settings.remove("heartbeat.interval.ms");
            settings.remove("session.timeout.ms");
        }
        var consumer = new KafkaConsumer<>(settings, bytes, bytes);
        if (options.get("assigns") == null) {
            consumer.subscribe(List.of(options.get("topic")));
        } else {
            int partition = Integer.parseInt(options.get("assigns"));
            consumer.assign(List.of(new TopicPartition(options.get("topic"), partition)));
        }
        return consumer;
    }

    @SuppressWarnings("unchecked")
    static ConsumerRecords<byte[], byte[]> poll(KafkaConsumer<byte[], byte[]> consumer)
            throws ReflectiveOperationException {
        Object records;
        try {
            records = KafkaConsumer.class.getMethod("poll", long.class).invoke(consumer, 100);
        } catch (NoSuchMethodException since4) {
            var poll = KafkaConsumer.class.getMethod("poll", Duration.class);
            records = poll.invoke(consumer, Duration.ofMillis(100));
        }
        return (ConsumerRecords<byte[], byte[]>) records;
    }

    private static long timestamp(ConsumerRecord<?, ?> record) throws ReflectiveOperationException {
        try {
            return (long) ConsumerRecord.class.getMethod("timestamp").invoke(record);
        } catch (NoSuchMethodException before010) {
            return -1;
        }
    }

    private static String hex(byte[] data) {
        return data == null ? "null" : "x" + HexFormat.of().formatHex(data);
    }
}
