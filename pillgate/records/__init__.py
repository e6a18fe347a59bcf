"""The database, the audit trail, saved pictures and reports."""
