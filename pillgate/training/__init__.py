"""Training: from a folder of good tablets to a validated recipe. It begins in `teach`."""
