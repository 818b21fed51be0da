"""Scopes' records and artifacts, cached in memory for reads and for checking writes."""
