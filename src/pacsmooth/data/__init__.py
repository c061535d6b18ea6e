"""Data sets: finding them, converting them once to uint8, and memory-mapping the result."""
