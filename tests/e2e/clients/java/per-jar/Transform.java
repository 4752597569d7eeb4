import java.util.List;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Transformer driver on Java's defaults, so with auto-commit and its own producer ID. It has one
 * worker; rig/transformer.py describes the interface.
 */
public class Transform {
    public static void main(String[] arguments) throws Exception {
        var options = new Options(arguments);
        var buffer = new ArrayBlockingQueue<ConsumerRecord<byte[], byte[]>>(
                Integer.parseInt(options.get("buffer")));
        var settings = new Properties();
        settings.put("group.id", options.get("group"));
        settings.put("auto.offset.reset", "earliest");
        var bytes = new ByteArrayDeserializer();
        var consumer = new KafkaConsumer<>(options.applyTo(settings), bytes, bytes);
        consumer.subscribe(List.of(options.get("topic")));
        new Thread(() -> work(options, buffer)).start();
        new Thread(Transform::exitAtEndOfInput).start();
        while (true) {
            for (var record : Consume.poll(consumer)) {
                System.out.println("took");
                buffer.put(record);
            }
        }
    }

    private static void work(Options options, BlockingQueue<ConsumerRecord<byte[], byte[]>> buffer) {
        var settings = new Properties();
        settings.put("bootstrap.servers", options.get("bootstrap"));
        settings.put("client.id", options.get("output"));
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            while (true) {
                var record = buffer.take();
                System.out.println("began");
                Thread.sleep(Integer.parseInt(options.get("work-ms")));
                producer.send(new ProducerRecord<>(options.get("output"), record.key(), record.value()),
                        (stored, error) -> System.out.println(error == null ? "finished" : "failed"));
            }
        } catch (InterruptedException | RuntimeException error) {
            error.printStackTrace();
            System.exit(1);
        }
    }

    private static void exitAtEndOfInput() {
        new Scanner(System.in).forEachRemaining(line -> { });
        System.exit(0);
    }
}
