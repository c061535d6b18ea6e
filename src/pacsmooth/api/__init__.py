"""`pacsmooth.certify`, which takes a model and images from memory and stores nothing."""
