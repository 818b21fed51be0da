"""Background work on a store: merging, purging erased bytes, and indexing huge scopes."""
