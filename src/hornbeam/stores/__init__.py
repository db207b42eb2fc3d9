"""Where training rows live, and everything that touches them."""
