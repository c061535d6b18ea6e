"""Training of priors and posteriors."""
