import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes the fetch tests' topics with Java's producer: Seed BOOTSTRAP PREFIX.
 * For each offset of the transactional topic, prints that offset and those that Java's consumer reads from there.
 */
public final class Seed {
    private static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    private static String bootstrap;

    private Seed() {}

    public static void main(String[] arguments) throws Exception {
        bootstrap = arguments[0];
        String prefix = arguments[1];
        Map<String, String> compacted =
                Map.of("cleanup.policy", "compact", "segment.ms", "100", "min.cleanable.dirty.ratio", "0");
        try (Admin admin = Admin.create(createSettings(Map.of()))) {
            admin.createTopics(List.of(
                    createTopicSpec(prefix + "-java", CODECS.size()).configs(Map.of("max.message.bytes", "8000000")),
                    createTopicSpec(prefix + "-kcat", CODECS.size()),
                    createTopicSpec(prefix + "-ours", CODECS.size()),
                    createTopicSpec(prefix + "-many", 40),
                    createTopicSpec(prefix + "-compacted", 1).configs(compacted),
                    createTopicSpec(prefix + "-transactions", 1))).all().get();
        }
        writeCompacted(prefix + "-compacted");
        writeCodecs(prefix + "-java");
        writeTransactions(prefix + "-transactions");
        printReads(new TopicPartition(prefix + "-transactions", 0));
    }

    /** One partition for each codec, with a batch of 100 B, one of 500 KB and one of 5 MB. */
    private static void writeCodecs(String topic) throws Exception {
        for (String codec : CODECS) {
            try (var producer = createProducer(Map.of("compression.type", codec, "max.request.size", 8_000_000))) {
                for (int size : List.of(100, 500_000, 5_000_000)) {
                    StringBuilder value = new StringBuilder();
                    for (int number = 0; value.length() < size; number++) {
                        value.append(number % 10_007).append(' ');
                    }
                    producer.send(new ProducerRecord<>(topic, CODECS.indexOf(codec), null, value.toString())).get();
                }
            }
        }
    }

    /** Later batches overwrite the end of the first and all of the second. The last one rolls the segment. */
    private static void writeCompacted(String topic) throws Exception {
        try (var producer = createProducer(Map.of("linger.ms", 60_000, "compression.type", "lz4"))) {
            for (String keys : List.of("abcd", "ef", "cdef", "z")) {
                for (String key : keys.split("")) {
                    producer.send(new ProducerRecord<>(topic, key, key));
                }
                producer.flush();
                Thread.sleep(200);
            }
        }
    }

    /** Two interleaved producers each commit, abort and commit. A last transaction stays open. */
    private static void writeTransactions(String topic) throws Exception {
        var producers = new ArrayList<KafkaProducer<String, String>>();
        for (String codec : List.of("none", "gzip")) {
            producers.add(createProducer(Map.of(
                    "transactional.id", topic + codec, "compression.type", codec, "transaction.timeout.ms", 900_000)));
            producers.get(producers.size() - 1).initTransactions();
        }
        producers.forEach(KafkaProducer::beginTransaction);
        for (String outcome : List.of("commit", "abort", "commit")) {
            for (var ending : producers) {
                for (var producer : producers) {
                    producer.send(new ProducerRecord<>(topic, "value")).get();
                }
                if (outcome.equals("commit")) {
                    ending.commitTransaction();
                } else {
                    ending.abortTransaction();
                }
                ending.beginTransaction();
                // It cannot be written until the marker has been.
                ending.send(new ProducerRecord<>(topic, "value")).get();
            }
        }
        producers.forEach(producer -> producer.close(Duration.ZERO));
    }

    private static void printReads(TopicPartition partition) {
        var settings = createSettings(Map.of("isolation.level", "read_committed", "fetch.max.wait.ms", 10));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            for (long first = 0; first <= end; first++) {
                StringBuilder line = new StringBuilder().append(first);
                consumer.seek(partition, first);
                while (consumer.position(partition) < end) {
                    consumer.poll(Duration.ofMillis(20)).forEach(record -> line.append(' ').append(record.offset()));
                }
                System.out.println(line);
            }
        }
    }

    private static NewTopic createTopicSpec(String name, int partitions) {
        return new NewTopic(name, partitions, (short) 1);
    }

    private static KafkaProducer<String, String> createProducer(Map<String, Object> overrides) {
        return new KafkaProducer<>(createSettings(overrides), new StringSerializer(), new StringSerializer());
    }

    private static Map<String, Object> createSettings(Map<String, Object> overrides) {
        Map<String, Object> settings = new HashMap<>(overrides);
        settings.put("bootstrap.servers", bootstrap);
        return settings;
    }
}
