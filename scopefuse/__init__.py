"""Hybrid search over AI agents' memories. The `scopefuse` command lives here."""
