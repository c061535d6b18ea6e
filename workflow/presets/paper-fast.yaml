# The paper's networks and training, so `paper`'s trained models are reused, with the sequential certifier.
extends: paper
all:
  certify: {method: sequential}
