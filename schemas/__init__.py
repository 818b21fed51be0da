"""What are the shapes? Requests, responses, settings and Arrow tables."""
