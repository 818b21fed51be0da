"""From the names that a user gives to rows. `files.py` says which files are read, and `formats.py` how."""
