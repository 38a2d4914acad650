"""Examples on disk: the codec, shards, the shuffle, the manifest and Beam."""
