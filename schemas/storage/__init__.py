"""What a store holds: its tables, and the records in their rows."""
