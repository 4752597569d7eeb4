import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.Properties;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Producer driver for the Java client; rig/producer.py describes the interface. It runs on any
 * version of the jar, because it calls newer methods only when an option asks for them.
 */
public class Produce {
    private final Options options;

    public static void main(String[] arguments) throws IOException {
        new Produce(arguments).run();
    }

    private Produce(String[] arguments) {
        options = new Options(arguments);
    }

    private void run() throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        try (var producer = new KafkaProducer<String, String>(settings())) {
            int next = 0;
            for (String line; (line = input.readLine()) != null; ) {
                for (int left = Integer.parseInt(line); left > 0; left--) {
                    int index = next++;
                    producer.send(record(index), (stored, error) -> report(index, stored, error));
                }
            }
        }
    }

    private Properties settings() {
        var settings = new Properties();
        settings.put("enable.idempotence", "false");
        settings.put("acks", options.get("acks"));
        settings.put("retries", options.get("retries"));
        settings.put("request.timeout.ms", options.get("request-timeout-ms"));
        settings.put("compression.type", options.get("codec"));
        settings.put("key.serializer", StringSerializer.class.getName());
        settings.put("value.serializer", StringSerializer.class.getName());
        return options.applyTo(settings);
    }

    private ProducerRecord<String, String> record(int index) {
        String topic = options.get("topic");
        int keys = Integer.parseInt(options.get("keys"));
        String key = orBlank(keys == 0 ? null : "key-" + index % keys, index % 5);
        String value = orBlank(value(index), index % 5 - 2);
        long timestamp = Long.parseLong(options.get("timestamp"));
        ProducerRecord<String, String> record = timestamp == 0
                ? new ProducerRecord<>(topic, key, value)
                : new ProducerRecord<>(topic, null, timestamp, key, value);
        if (Boolean.parseBoolean(options.get("headers"))) {
            record.headers().add("index", Integer.toString(index).getBytes(UTF_8));
        }
        return record;
    }

    private String value(int index) {
        if (!options.get("payload").isEmpty()) {
            return options.get("payload");
        }
        String label = options.get("client-id") + ":" + index + ":";
        int padding = Integer.parseInt(options.get("size")) - label.length();
        return label + ".".repeat(Math.max(0, padding));
    }

    private String orBlank(String text, int turn) {
        if (!Boolean.parseBoolean(options.get("blanks"))) {
            return text;
        }
        return turn == 1 ? "" : turn == 2 ? null : text;
    }

    private static void report(int index, RecordMetadata stored, Exception error) {
        System.out.println(error == null
                ? "ack " + index + " " + stored.partition() + " " + stored.offset()
                : "fail " + index + " " + error.getClass().getSimpleName());
    }
}
