package bench;

/** The benchmark's Java contestants. Arguments and results are name=value pairs. */
public final class Main {
    private Main() {}

    public static void main(String[] pairs) throws Exception {
        var arguments = Arguments.parse(pairs);
        switch (arguments.getRequired("job")) {
            case "consume" -> PlainClient.consume(arguments);
            case "trace" -> PlainClient.trace(arguments);
            case "produce" -> PlainClient.produce(arguments);
            case "spring" -> Spring.consume(arguments);
            case "parallel" -> Parallel.consume(arguments);
            default -> throw new IllegalArgumentException("unknown job " + arguments.getRequired("job"));
        }
        System.exit(0);
    }
}
