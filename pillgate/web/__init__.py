"""The console, the metrics and the health check. Without a log-in, all of it is read-only."""
