"""The figures and tables of a config: their numbers, and how they are drawn or written."""
