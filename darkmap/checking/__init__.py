"""Format, parse and verify the report that `darknet detector map` prints."""
