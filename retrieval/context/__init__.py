"""Ranking signals from a record's thread, time and author."""
