# The paper's networks and certifier, trained as in the commands that its authors publish. The settings in its
# text differ, and are in paper-text.yaml: see docs/errata.md.
# A preset's layers apply in the order `all`, `data`, `runs`. Data that it does not name get other.yaml.
extends: paper-text
all:
  train: {batch_size: 64}
  prior: {learning_rate: 5.0e-3, momentum: 0.95, dropout: 0.2}
  posterior: {learning_rate: 1.0e-3, momentum: 0.9}

data:
  mnist:
    prior: {epochs: 50, decay_epochs: [20, 40], decay_factor: 0.5, weight_decay: 1.0e-4}
    posterior: {epochs: 50, decay_epochs: [20, 40], decay_factor: 0.5, kl_weight: 0.2}
