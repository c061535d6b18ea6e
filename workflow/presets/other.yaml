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

# The parts below need `recipe: auto`. docs/performance.md has the measurements behind them.
# Laid over `tuned`, so that few images are enough.
fitted:
  - set: {model: silu_pooled}
    unless: []
  - set: {prior: {epochs_for: 40000}}
    unless: [prior.epochs]
  - set: {prior: {flip: auto, warp: auto}}
    unless: [prior.crop_padding]
  - set: {train: {consistency: 3}}
    unless: [train.radius, train.steps, train.loss, train.sigma]
  - set: {train: {precision: auto}}
    unless: []

# Laid over that for a built-in network.
shrunk:
  - set: {input_size: auto}
    unless: []

# Laid over `plain` for a prior that starts from a checkpoint or a hub's model.
fine_tuned:
  - set: {prior: {epochs: 4, epochs_for: 40000}}
    unless: [prior.epochs]
  - set: {prior: {flip: auto, warp: auto}}
    unless: [prior.crop_padding]
  - set: {train: {radius: 0, consistency: 4, noise_draws: 2, paired_noise: true}}
    unless: [train.radius, train.steps, train.loss, train.sigma]
  - set: {prior: {learning_rate: 2.0e-3, weight_decay: 0.05, schedule: linear, muon_rate: 0.02}}
    unless: [prior.optimizer, prior.learning_rate]
  - set: {train: {batch_size: 64, precision: auto}, prior: {muon_keeps_scale: true}}
    unless: []

# Laid over that for a network of timm, torchvision or Hugging Face, so that its votes are affordable.
slimmed:
  - set: {input_size: 64}
    unless: []
  - set: {drop_stage: true}
    unless: [prior.layer_std, posterior.layers]
