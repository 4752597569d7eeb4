"""Real Kafka, real clients and injected faults around oncegate. See docs/testing.md."""
