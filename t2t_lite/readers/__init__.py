"""Users' files as rows: lines, tables, JSON Lines, CoNLL, pictures and downloads."""
