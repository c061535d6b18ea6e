"""Networks, the distribution over their weights, noisy voting and the attack."""
