"""Named accounts, their passwords and their signatures. The audit trail is the only record of them."""
