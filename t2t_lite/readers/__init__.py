"""Users' files as rows: lines, tables, JSON, Parquet, CoNLL, pictures and downloads."""
