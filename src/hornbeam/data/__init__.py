"""From user input to binned rows."""
