"""A site's own evidence about its station: the plan, what the audit trail holds of it, and the report."""
