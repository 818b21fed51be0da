"""Other programs' exports: a module for each, with a `LAYOUT` that `json_files.EXPORTS` lists."""
