"""Back ends: where the training rows are kept, and everything that touches a row while a tree grows."""
