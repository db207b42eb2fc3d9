from hornbeam.runtime.library import LIBRARY

# These tests watch hornbeam's own tasks being compiled, which an installed wheel never does.
collect_ignore = ["test_cache.py"] if LIBRARY.path else []
