"""Tables on a GPU: reading other libraries' arrays, and binning."""
