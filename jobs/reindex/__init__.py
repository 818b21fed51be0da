"""What retokenize and backfill share: making passages anew for every head, and then switching its scope."""
