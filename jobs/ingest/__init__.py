"""Loading files of rows, in two passes: check every row, and only then write."""
