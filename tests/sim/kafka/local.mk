# Only tests/e2e/test_model_broker.py builds this.
EXTRA_PROGRAMS = tests/sim/kafka/serve
tests_sim_kafka_serve_LDFLAGS = $(SIM_LINK_FLAGS)
tests_sim_kafka_serve_SOURCES = $(SIM_FILES) tests/sim/kafka/serve.c
