"""Where do data and models live? Shards, writes, warm scopes, embedders, starting Ray."""
