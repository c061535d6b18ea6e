"""Making any trained network a function from a batch of (n, C, H, W) floats to (n, classes) logits.

`feed.py` has the ways in, `reading.py` the ways out, and `search.py` finds those that a network has.
"""
