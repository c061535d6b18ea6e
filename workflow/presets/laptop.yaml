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

  # Consistency training, with more of the data for the prior, and a posterior that stays close to it.
  mnist_best:
    model: mnist_medium
    train: {radius: 0, noise_draws: 2, consistency: 5}
    prior: {share: 0.75, epochs: 30, std: 0.003, weight_decay: 0.05, crop_padding: 1}
    posterior: {epochs: 1, learning_rate: 1.0e-4, kl_weight: 1}
    certify: {trials: 5000, test_trials: 1000, holdout_trials: 2500}
  cifar10_best:
    model: generic
    train: {radius: 0, noise_draws: 2, consistency: 5}
    prior: {share: 0.8, epochs: 24, std: 0.002, dropout: 0, learning_rate: 5.0e-3, weight_decay: 0.05, crop_padding: 2}
    posterior: {epochs: 1, learning_rate: 1.0e-4, kl_weight: 1}
    certify: {trials: 4000, test_trials: 1000, holdout_trials: 2000}
