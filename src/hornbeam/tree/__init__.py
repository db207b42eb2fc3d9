"""Growing one tree from histograms, without touching a row."""
