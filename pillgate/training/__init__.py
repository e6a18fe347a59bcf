"""From a folder of good tablets to a proven recipe. It begins in `teach`."""
