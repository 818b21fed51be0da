"""What runs in bulk? One module per job."""
