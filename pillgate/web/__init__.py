"""The operator's page, metrics and health. All of it is read-only."""
