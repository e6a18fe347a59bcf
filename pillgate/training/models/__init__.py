"""The networks of both stages in torch, and their training loops."""
