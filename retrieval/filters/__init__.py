"""Evaluating `where` on many memories at once, from a column for each field that has been asked about."""
