import java.util.HashMap;
import java.util.Map;
import java.util.Properties;

/** A driver's --name=value arguments. */
class Options {
    private final Map<String, String> values = new HashMap<>();

    Options(String[] arguments) {
        for (String argument : arguments) {
            String[] pair = argument.substring("--".length()).split("=", 2);
            values.put(pair[0], pair[1]);
        }
    }

    String get(String name) {
        return values.get(name);
    }

    /** Adds the properties that every client takes, and those of --settings. */
    Properties applyTo(Properties settings) {
        settings.put("bootstrap.servers", get("bootstrap"));
        settings.put("client.id", get("client-id"));
        for (String setting : get("settings").split(",")) {
            String[] pair = setting.split("=", 2);
            if (pair.length == 2) {
                settings.put(pair[0], pair[1]);
            }
        }
        return settings;
    }
}
