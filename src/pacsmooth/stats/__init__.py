"""Everything that turns vote counts into a bound, in NumPy and SciPy alone.

Read in this order: `intervals`, `thresholds`, `schedule`, `bounds`, `claim`. `design` only picks the numbers
that a schedule holds, so it can make a certificate loose but not false. The proofs are in
docs/certificate.md.
"""
