package bench;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;

/** The command line, and the client settings derived from it. */
record Arguments(Map<String, String> pairs) {
    static Arguments parse(String[] arguments) {
        var pairs = new HashMap<String, String>();
        for (String argument : arguments) {
            String[] pair = argument.split("=", 2);
            pairs.put(pair[0], pair[1]);
        }
        return new Arguments(pairs);
    }

    String getRequired(String name) {
        return Objects.requireNonNull(pairs.get(name), name + "= is missing");
    }

    int getNumber(String name) {
        return Integer.parseInt(getRequired(name));
    }

    boolean isHandler(String handler) {
        return handler.equals(pairs.get("handler"));
    }

    byte[][] readLines(String name) throws IOException {
        try (var lines = Files.lines(Path.of(getRequired(name)))) {
            return lines.map(line -> line.getBytes(StandardCharsets.UTF_8)).toArray(byte[][]::new);
        }
    }

    /** Arguments with a dot in the name are passed to the client unchanged. */
    Map<String, Object> makeClientSettings() {
        var settings = new HashMap<String, Object>(pairs);
        settings.keySet().removeIf(name -> !name.contains("."));
        settings.put("bootstrap.servers", getRequired("bootstrap"));
        if (pairs.containsKey("ca")) {
            settings.put("security.protocol", "SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", getRequired("ca"));
        }
        return settings;
    }

    Map<String, Object> makeConsumerSettings() {
        var settings = makeClientSettings();
        settings.put("group.id", getRequired("group"));
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", 250);
        settings.put("check.crcs", true);
        settings.put("max.poll.records", 5000);
        settings.put("receive.buffer.bytes", -1);
        return settings;
    }
}
