"""Tables on a GPU, and reading the arrays that other libraries keep there."""
