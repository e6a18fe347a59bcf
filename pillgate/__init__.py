"""Real-time tablet inspection: a tablet passes only on proof."""
