"""Where training rows live, and everything that touches one while a tree grows."""
