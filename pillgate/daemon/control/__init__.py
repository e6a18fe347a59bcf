"""What operators and technicians can ask of the running daemon. Each command runs in its caller's thread."""
