"""What the console and the command line ask of the records. No query makes the recorder wait."""
