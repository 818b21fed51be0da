"""The in-memory indexes of one scope: BM25 postings and vectors."""
