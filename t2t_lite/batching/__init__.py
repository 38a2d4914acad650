"""From shards to batches. The trainer sees only `source.BatchSource`."""
