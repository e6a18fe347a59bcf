"""The parts of the search for fragments beside a tablet."""
