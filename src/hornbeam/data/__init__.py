"""From user input to checked tables, with their schema and meta info."""
