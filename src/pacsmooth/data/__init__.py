"""Data sets: finding them, converting them once to uint8, grouping related images, and splitting them."""
