"""Everything that turns vote counts into a bound, in NumPy and SciPy alone.

Read in this order: `intervals`, `thresholds`, `schedule`, `bounds`, `claim`. `design` only picks the numbers
that a schedule holds, so it can make a certificate loose but not false. docs/certificate.md has the proofs,
and a title in quotation marks, such as "The PAC-Bayes step", names a section of that page.

Notation: S is the sample of n examples that the bound is computed on. p is the chance that one noisy vote is
right. For a radius R, z = R/σ and τ = Φ(z). The robust loss is 1 if p ≤ τ, and otherwise 0. A trial that
passes R although p ≤ τ is a false pass.
"""
