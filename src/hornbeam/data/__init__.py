"""Ingestion: from the user's input to checked tables, with their schema and meta info."""
