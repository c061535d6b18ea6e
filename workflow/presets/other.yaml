# Where data other than MNIST and CIFAR-10 start from. The paper has no settings for them.
plain:
  model: generic
  train: {radius: 0.5, steps: 1, noise_draws: 1, batch_size: 128}
  prior:
    share: 0.7
    std: 0.003
    dropout: 0
    epochs: 10
    warmup_epochs: 1
    optimizer: adam
    learning_rate: 3.0e-3
    schedule: cosine
  posterior: {epochs: 2, warmup_epochs: 0, learning_rate: 1.0e-3, schedule: cosine, kl_weight: 1}
  certify: {route: auto, method: sequential, trials: 2000, test_trials: 2000, holdout_trials: 1000}
  attack: {examples: 1000, weight_draws: 20}

# Laid over those for a prior that learns from scratch. A part is left out if the config sets one of its
# `unless`, since that setting would then be ignored or mean something else.
tuned:
  - set: {model: silu_small}
    unless: []
  - set: {train: {radius: 0, consistency: 2, noise_draws: 2, paired_noise: true}}
    unless: [train.radius, train.steps, train.loss, train.sigma]
  - set: {prior: {muon_rate: 0.08, schedule: linear}}
    unless: [prior.optimizer, prior.learning_rate]
