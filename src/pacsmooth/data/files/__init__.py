"""The readers of a user's source: arrays, CIFAR-10 batches, class folders, and image files with tables."""
