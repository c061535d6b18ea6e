"""Networks, the distribution over their weights, and the attack."""
