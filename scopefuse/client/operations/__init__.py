"""What the clients' methods do. Their signatures and documentation are those of the methods."""
