"""Reading examples from folders, archives and array files."""
