"""The largest models that can be loaded. Features, categories and outputs have training's limits."""

MAX_DEPTH = 2**16
MAX_NODES = 2**29  # in all trees together, so that scoring can index its tables with 32 bits
MAX_ROUNDS = 2**31 - 1
MAX_FILE_SIZE = 2**36
MAX_NESTING = 32
