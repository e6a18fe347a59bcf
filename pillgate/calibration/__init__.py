"""What belongs to one camera and its lighting."""
