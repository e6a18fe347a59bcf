"""The shared words: clocks, belt position, verdicts, alarms."""
