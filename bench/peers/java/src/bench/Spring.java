package bench;

import java.util.function.ToIntFunction;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Deserializer;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.KafkaMessageListenerContainer;
import org.springframework.kafka.listener.MessageListener;
import org.springframework.kafka.support.serializer.JacksonJsonDeserializer;

/** Spring Kafka's listener container, without the reflection that an annotated listener adds. */
final class Spring {
    public record Order(long id, String customer, long amount, String note) {}

    private Spring() {}

    static void consume(Arguments arguments) throws InterruptedException {
        if (arguments.isHandler("json")) {
            listen(arguments, new JacksonJsonDeserializer<>(Order.class, false), order -> order.note().length());
        } else {
            listen(arguments, new ByteArrayDeserializer(), value -> value.length);
        }
    }

    private static <V> void listen(Arguments arguments, Deserializer<V> deserializer, ToIntFunction<V> getSize)
            throws InterruptedException {
        var meter = new Meter(arguments.getNumber("records"));
        MessageListener<byte[], V> listener = record ->
                meter.add(1, Meter.computeFingerprint(record.partition(), record.offset(), getSize.applyAsInt(record.value())));
        var properties = new ContainerProperties(arguments.getRequired("topic"));
        properties.setMessageListener(listener);
        // The default commits after every poll and waits for the response, which is slower.
        properties.setAckMode(ContainerProperties.AckMode.TIME);
        properties.setAckTime(250);
        var consumerFactory =
                new DefaultKafkaConsumerFactory<>(arguments.makeConsumerSettings(), new ByteArrayDeserializer(), deserializer);
        var container = new KafkaMessageListenerContainer<>(consumerFactory, properties);
        container.start();
        meter.awaitAndPrintResults();
        container.stop();
    }
}
