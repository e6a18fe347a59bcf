"""The fault campaign: its plan, its runs, and the accounting of each tablet."""
