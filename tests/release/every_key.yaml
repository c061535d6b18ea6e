# Every config key that 7a97cd0 documents.
preset: demo
data_dir: data
allow_slow: false
seed: 1
split_seed: 1
model: generic
sigma: 0.25
tuning_examples: 0
train: {sigma: 0.2, radius: 0.1, steps: 1, noise_draws: 2, consistency: 1, batch_size: 32}
prior:
  epochs: 1
  warmup_epochs: 1
  optimizer: adam
  learning_rate: 0.01
  momentum: 0.8
  schedule: steps
  decay_epochs: [5]
  kind: learned
  share: 0.6
  std: 0.01
  dropout: 0.1
  weight_decay: 0.01
  crop_padding: 1
  flip: true
posterior:
  epochs: 1
  warmup_epochs: 0
  optimizer: sgd
  learning_rate: 0.001
  momentum: 0.5
  schedule: cosine
  decay_epochs: [5]
  kl_weight: 1
  p_min: 0.001
  delta: 0.02
certify:
  method: sequential
  radii: [0, 0.1]
  trials: 10
  test_trials: 4
  holdout_trials: 4
  alpha: 0.01
  max_votes: 32
  weight_draws: 1
  selection_votes: 2
  votes: 16
  vote_alpha: 0.01
  precision: float32
  shards: 1
bound: {delta: 0.02, delta_sampling: 0.02, delta_votes: 0.005, simultaneous: true}
attack:
  steps: 1
  examples: 4
  weight_draws: 2
  smoothed: true
  smoothed_examples: 2
  smoothed_steps: 1
  noise_draws: 2
  votes: 5
sources:
  bars: {path: bars.npz, title: Bars, resize: [6, 6], channels: 3, test_share: 0.2}
runs:
  first: {data: bars, seeds: [1]}
  second: {base: first, certify: {method: algorithm1}}
figures:
  single:
    caption: One panel.
    runs: [first]
    curves: [bound, empirical, test, holdout, pgd]
    sweep: {certify.trials: [10]}
  both:
    panels:
      - {title: Left, runs: [{run: second, curves: [bound]}]}
