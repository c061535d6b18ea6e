# The paper's CIFAR-10 network at a quarter of its width, to rehearse on a CPU what a GPU will run. It keeps the
# BatchNorm, dropout, optimiser and stages, and shortens the schedules and the attack. MNIST stays as in paper-fast.
extends: paper-fast
data:
  cifar10:
    model: cifar10_narrow
    train: {steps: 2, noise_draws: 1}
    prior: {epochs: 8, warmup_epochs: 1, decay_epochs: [6], regather: true}
    posterior: {epochs: 2, warmup_epochs: 0, decay_epochs: [1]}
    certify: {trials: 1000, test_trials: 1000, holdout_trials: 0}
    attack: {examples: 1000, weight_draws: 20, steps: 20}

runs:
  cifar10_ablation:
    certify: {test_trials: 0}
