"""What operators and technicians can ask of the running daemon."""
