"""Reading the store: queries, and their rendering."""
