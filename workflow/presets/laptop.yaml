# Small networks and short schedules on all the data. Tuned on a slice of the prior's share, never on S,
# except that CIFAR-10's width and dropout are the paper's.
all:
  train: {batch_size: 128}
  prior: {optimizer: adam, learning_rate: 3.0e-3, schedule: cosine, warmup_epochs: 1}
  posterior: {epochs: 2, warmup_epochs: 0, schedule: cosine}
  certify: {method: sequential}
  attack: {examples: 1000, weight_draws: 20}

data:
  mnist:
    model: mnist_small
    train: {steps: 2, noise_draws: 2}
    prior: {epochs: 15, std: 0.01, dropout: 0}
    posterior: {learning_rate: 5.0e-3}
    certify: {trials: 3000, test_trials: 1000, holdout_trials: 1000}
  cifar10:
    model: cifar10_small
    train: {steps: 1, noise_draws: 1}
    prior: {share: 0.7, epochs: 10, std: 0.01, dropout: 0.2, flip: true}
    posterior: {epochs: 3, learning_rate: 0.1}
    certify: {trials: 3000, test_trials: 1000, holdout_trials: 1000}

runs:
  # The paper's width and rate, under which a random prior learns.
  mnist_random_prior:
    prior: {std: 0.03}
    posterior: {epochs: 3, warmup_epochs: 1, learning_rate: 5.0e-2}
  cifar10_ablation:
    certify: {trials: 1000, test_trials: 100, holdout_trials: 200}

  # The tuned runs: consistency training with Muon, and a hold-out certificate. They were tuned on all of the training
  # part, S included, so quote only the bounds that headline.yaml gives them, on the test part. Without
  # that file they take no test trials, so that tuning learns nothing of that part.
  mnist_best:
    model: mnist_silu
    train: {radius: 0.2, steps: 1, noise_draws: 2, paired_noise: true, consistency: 3, batch_size: 256}
    prior:
      share: 0.75
      epochs: 70
      std: 0.003
      muon_rate: 0.05
      learning_rate: 5.0e-3
      schedule: linear
      weight_decay: 0.05
      warp: 0.06
    posterior: {epochs: 1, learning_rate: 1.0e-4, kl_weight: 1}
    # With `max_votes` set, every example counts at every radius. The loss at R = 3σ falls steeply with the votes.
    certify: {route: holdout, radii: [0, 0.5, 1, 1.5], alpha: 0.02, max_votes: 98304, test_trials: 0}
  cifar10_best:
    model: silu_medium
    train: {radius: 0, noise_draws: 2, paired_noise: true, consistency: 13, batch_size: 256}
    prior:
      share: 0.8
      epochs: 36
      std: 0.002
      dropout: 0
      muon_rate: 0.08
      learning_rate: 5.0e-3
      schedule: linear
      weight_decay: 0.05
      crop_padding: 2
    posterior: {epochs: 1, learning_rate: 1.0e-4, kl_weight: 1}
    certify: {route: holdout, radii: [0, 0.5, 1, 1.5], max_votes: 16384, test_trials: 0}
  cifar10_best_sigma025:
    train: {consistency: 8}
    certify: {radii: [0, 0.25, 0.5], max_votes: null}
