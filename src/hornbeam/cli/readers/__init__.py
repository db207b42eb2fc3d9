"""Reading tables as people save them, with PyArrow: CSV, TSV, Parquet and JSON."""
