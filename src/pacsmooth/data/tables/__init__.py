"""Reading examples from CSV, JSON Lines and Parquet tables."""
