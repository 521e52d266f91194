"""Kafka and ClickHouse for one machine, started and stopped by jobmeter."""
