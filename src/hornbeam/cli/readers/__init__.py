"""Tables in files, as people save them: CSV, TSV, Parquet and JSON Lines, read and written with PyArrow."""
