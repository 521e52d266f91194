"""ClickHouse: its tables, and the consumer that fills them."""
