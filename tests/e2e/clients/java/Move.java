import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Mover driver for the newest Java client; rig/mover.py describes the interface. */
public class Move implements ConsumerRebalanceListener {
    private final Options options;
    private final KafkaConsumer<byte[], byte[]> consumer;
    private final KafkaProducer<byte[], byte[]> producer;

    public static void main(String[] arguments) throws Exception {
        var lines = new ConcurrentLinkedQueue<String>();
        var input = new Thread(
                () -> new Scanner(System.in).useDelimiter("\n").forEachRemaining(lines::add));
        input.setDaemon(true);
        input.start();
        var app = new Move(new Options(arguments));
        while (input.isAlive()) {
            app.copy();
            while (!lines.isEmpty()) {
                app.obey(lines.poll());
                System.out.println("done");
            }
        }
    }

    private Move(Options options) {
        this.options = options;
        var reading = new Properties();
        reading.put("group.id", options.get("group"));
        reading.put("auto.offset.reset", options.get("reset"));
        reading.put("enable.auto.commit", "false");
        reading.put("heartbeat.interval.ms", "200");
        reading.put("fetch.max.wait.ms", "100");
        var in = new ByteArrayDeserializer();
        consumer = new KafkaConsumer<>(options.applyTo(reading), in, in);
        consumer.subscribe(List.of(options.get("topic")), this);

        var writing = new Properties();
        writing.put("bootstrap.servers", options.get("bootstrap"));
        writing.put("client.id", options.get("output"));
        writing.put("enable.idempotence", "false");
        var out = new ByteArraySerializer();
        producer = new KafkaProducer<>(writing, out, out);
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        obey(options.get("on-join"));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}

    private void obey(String line) {
        String[] words = line.split(" ");
        switch (words[0]) {
            case "seek" -> seek(Long.parseLong(words[1]));
            case "pause" -> consumer.pause(List.of(partition(Integer.parseInt(words[1]))));
            case "resume" -> consumer.resume(List.of(partition(Integer.parseInt(words[1]))));
            default -> {}
        }
    }

    private void seek(long offset) {
        if (offset < 0) {
            consumer.seekToBeginning(List.of(partition(0)));
        } else {
            consumer.seek(partition(0), offset);
        }
    }

    private TopicPartition partition(int index) {
        return new TopicPartition(options.get("topic"), index);
    }

    private void copy() throws Exception {
        var records = consumer.poll(Duration.ofMillis(100));
        if (records.isEmpty()) {
            return;
        }
        for (var record : records) {
            producer.send(new ProducerRecord<>(options.get("output"), 0, record.key(), record.value()))
                    .get();
        }
        try {
            consumer.commitSync();
        } catch (KafkaException refusal) {
            System.err.println(refusal);
        }
        for (var record : records) {
            System.out.println("copied " + record.partition() + " " + record.offset());
        }
    }
}
