"""What all jobs share: workers, progress, and choosing their scopes."""
