package bench;

import java.io.IOException;
import java.io.PrintWriter;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Apache Kafka's own consumer and producer, without a framework. */
final class PlainClient {
    private static final Duration POLL_TIMEOUT = Duration.ofMillis(100);

    private PlainClient() {}

    static void consume(Arguments arguments) throws InterruptedException {
        var meter = new Meter(arguments.getNumber("records"));
        boolean measuresLatency = arguments.isHandler("latency");
        long[] latencies = new long[measuresLatency ? arguments.getNumber("records") : 0];
        int latencyCount = 0;
        try (var consumer = subscribe(arguments, arguments.makeConsumerSettings())) {
            while (!meter.isDone()) {
                var records = consumer.poll(POLL_TIMEOUT);
                long digest = 0;
                for (var record : records) {
                    digest += Meter.computeFingerprint(record.partition(), record.offset(), record.value().remaining());
                    if (measuresLatency) {
                        latencies[latencyCount++] = Meter.getTimeMicros() - record.value().getLong();
                    }
                }
                meter.add(records.count(), digest);
            }
            if (measuresLatency) {
                long[] measured = Arrays.stream(latencies).skip(latencyCount / 5).sorted().toArray();
                System.out.printf("p50_us=%d%np99_us=%d%n", measured[measured.length / 2], measured[measured.length * 99 / 100]);
            }
            meter.awaitAndPrintResults();
        }
    }

    /** A cooperative group member. It logs when it polls each record, until stdin closes. */
    static void trace(Arguments arguments) throws IOException {
        var settings = arguments.makeClientSettings();
        settings.put("group.id", arguments.getRequired("group"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        var input = new FutureTask<>(System.in::readAllBytes);
        new Thread(input).start();
        try (var log = new PrintWriter(arguments.getRequired("log"));
                var consumer = subscribe(arguments, settings)) {
            while (!input.isDone()) {
                for (var record : consumer.poll(POLL_TIMEOUT)) {
                    log.println(record.partition() + " " + record.offset() + " " + Meter.getTimeMicros());
                }
                log.flush();
            }
        }
    }

    static void produce(Arguments arguments) throws IOException, InterruptedException {
        var settings = arguments.makeClientSettings();
        settings.put("enable.idempotence", true);
        settings.put("linger.ms", 10);
        settings.put("batch.size", arguments.getNumber("batch_bytes"));
        settings.put("send.buffer.bytes", -1);
        byte[][] keys = arguments.readLines("keys");
        byte[][] values = arguments.readLines("values");
        String topic = arguments.getRequired("topic");
        int recordCount = arguments.getNumber("records");
        var meter = new Meter(recordCount);
        Callback onDelivery = (metadata, error) -> {
            if (error != null) {
                error.printStackTrace();
                System.exit(1);
            }
            meter.add(1, 0);
        };
        try (var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (int index = 0; index < recordCount; index++) {
                var record = new ProducerRecord<>(topic, keys[index % keys.length], values[index % values.length]);
                producer.send(record, onDelivery);
            }
            producer.flush();
            meter.awaitAndPrintResults();
        }
    }

    private static KafkaConsumer<ByteBuffer, ByteBuffer> subscribe(Arguments arguments, Map<String, Object> settings) {
        var consumer = new KafkaConsumer<>(settings, new ByteBufferDeserializer(), new ByteBufferDeserializer());
        consumer.subscribe(List.of(arguments.getRequired("topic")));
        return consumer;
    }
}
