# The paper's networks on a CPU, to rehearse what a GPU will run. MNIST's has its full width, and CIFAR-10's a quarter.
# They keep their dropout, optimiser and stages, with shorter schedules and a shorter attack.
extends: paper-fast
all:
  train: {steps: 2, noise_draws: 1}
  posterior: {warmup_epochs: 0}

data:
  mnist:
    prior: {epochs: 10, warmup_epochs: 2, decay_epochs: [4, 8]}
    posterior: {epochs: 2, decay_epochs: [1]}
    # Many trials with few votes each. Beyond 2σ a trial takes thousands of votes, so there are few radii.
    certify:
      radii: [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.25, 1.5]
      trials: 20000
      test_trials: 5000
      holdout_trials: 0
      vote_scale: 0.1
  cifar10:
    model: cifar10_narrow
    prior: {epochs: 8, warmup_epochs: 1, decay_epochs: [6], regather: true}
    posterior: {epochs: 2, decay_epochs: [1]}
    certify: {trials: 1000, test_trials: 1000, holdout_trials: 0}
    attack: {examples: 1000, weight_draws: 20, steps: 20}

runs:
  # The rate in the paper's text, under which a random prior learns in a few epochs.
  mnist_random_prior:
    posterior: {epochs: 3, warmup_epochs: 1, decay_epochs: [2], learning_rate: 5.0e-2}
    certify: {trials: 2000}
  cifar10_ablation:
    certify: {test_trials: 0}
