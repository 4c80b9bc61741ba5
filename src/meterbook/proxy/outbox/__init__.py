"""From a finished call to the collector: a bounded queue, the WAL, and the uploader."""
