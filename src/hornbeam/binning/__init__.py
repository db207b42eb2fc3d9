"""From feature values to bins: the quantile sketch, the cuts and the binned table."""
