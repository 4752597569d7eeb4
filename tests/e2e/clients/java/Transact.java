import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Usage: Transact BOOTSTRAP TOPIC commit:VALUE|abort:VALUE... Each step is one transaction, which
 * writes the value to every partition.
 */
public class Transact {
    public static void main(String[] arguments) {
        String topic = arguments[1];
        Map<String, Object> settings =
                Map.of("bootstrap.servers", arguments[0], "transactional.id", topic);
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            producer.initTransactions();
            for (int i = 2; i < arguments.length; i++) {
                String[] step = arguments[i].split(":", 2);
                producer.beginTransaction();
                for (var info : producer.partitionsFor(topic)) {
                    producer.send(new ProducerRecord<>(topic, info.partition(), null, step[1]));
                }
                // Without this an abort would discard the record before it reached the log.
                producer.flush();
                if (step[0].equals("commit")) {
                    producer.commitTransaction();
                } else {
                    producer.abortTransaction();
                }
            }
        }
    }
}
