"""The store's small tables: access keys, analyzers, job records and the query log."""
