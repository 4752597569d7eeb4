import java.util.ArrayList;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Copier driver for the Java client from 0.9 on; rig/copier.py describes the interface. */
public class Copy {
    private static final Scanner INPUT = new Scanner(System.in);

    public static void main(String[] arguments) throws Exception {
        var options = new Options(arguments);
        var consumer = Consume.open(options);
        var producer = openProducer(options);
        while (true) {
            var records = Consume.poll(consumer);
            if (options.get("commits-ahead") != null && !records.isEmpty()) {
                consumer.commitSync();
            }
            String polled = "polled " + records.count();
            for (var each : consumer.assignment()) {
                polled += " " + each.partition();
            }
            step(polled);
            if (records.isEmpty()) {
                continue;
            }
            var sent = new ArrayList<Future<?>>();
            for (var record : records) {
                sent.add(producer.send(new ProducerRecord<>(
                        options.get("output"), record.partition(), record.key(), record.value())));
            }
            producer.flush();
            for (var future : sent) {
                future.get();
            }
            step("flushed " + records.count());
            try {
                consumer.commitSync();
                System.out.println("committed " + records.count());
            } catch (KafkaException refusal) {
                System.err.println(refusal);
                System.out.println("refused " + records.count());
            }
        }
    }

    private static KafkaProducer<byte[], byte[]> openProducer(Options options) {
        var settings = new Properties();
        settings.put("bootstrap.servers", options.get("bootstrap"));
        settings.put("client.id", options.get("output"));
        if (options.get("defaults") == null) {
            settings.put("enable.idempotence", "false");
            settings.put("acks", "all");
            settings.put("retries", Integer.MAX_VALUE);
        }
        var bytes = new ByteArraySerializer();
        return new KafkaProducer<>(settings, bytes, bytes);
    }

    private static void step(String report) {
        System.out.println(report);
        if (!INPUT.hasNextLine()) {
            System.exit(0);
        }
        INPUT.nextLine();
    }
}
