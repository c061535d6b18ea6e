# The README's table. Here the tuned runs train on the whole training part, and are certified on the test part.
# Tune without this file: a bound holds only for settings that were chosen without the images behind it.
runs:
  mnist_best: {unseen: test, certify: {radii: [0, 0.5, 1, 1.5]}}
  cifar10_best: {unseen: test, certify: {radii: [1, 1.5]}}
  cifar10_best_sigma025: {unseen: test, certify: {radii: [0, 0.25, 0.5]}}

tables:
  headline:
    caption: Bounds on the adversarial risk, certified on the test parts.
    runs: [mnist_best, cifar10_best, cifar10_best_sigma025]
    curves: [bound]
    best_of: run
    size: page
  seeds:
    caption: The MNIST run under three seeds. The headline has seed 0.
    runs: [mnist_best]
    sweep: {seed: [0, 1, 2]}
    curves: [bound, empirical]
    bold: true  # δ is then divided by three, as in the headline.
    size: page
