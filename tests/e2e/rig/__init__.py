"""Real Kafka, real clients and injected faults around oncegate. See docs/internals/testing.md."""
