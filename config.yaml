# Every key is described in docs/config.md. Settings are layered: the preset, then any section given at
# this level (such as `posterior: {kl_weight: 1}`), then a run's own.

preset: paper  # paper, paper-fast, narrow, laptop or demo
seed: 0
data_dir: data  # searched before any download

# Your own data, or a stand-in for a named set: `pets: path/to/folder`.
sources: {}

# Each run is a target: results/runs/<run>/certificate.json and results/reports/<run>.html.
runs:
  mnist: {data: mnist}
  mnist_plain: {base: mnist, train: {radius: 0}}
  mnist_random_prior: {base: mnist, prior: {kind: random}}

  cifar10: {data: cifar10}
  cifar10_plain: {base: cifar10, train: {radius: 0}}

  # The ablations start from `cifar10`, with fewer trials in the small presets.
  cifar10_ablation: {base: cifar10}
  cifar10_radius05: {base: cifar10_ablation, train: {radius: 0.5}}
  cifar10_sigma025: {base: cifar10_ablation, sigma: 0.25}
  cifar10_no_kl: {base: cifar10_ablation, posterior: {kl_weight: 0}}
  cifar10_sigma025_no_kl: {base: cifar10_sigma025, posterior: {kl_weight: 0}}
  cifar10_unsmoothed: {base: cifar10_sigma025, train: {sigma: 0}}

  # Tuned for a CPU, in workflow/presets/laptop.yaml. Their hold-out route has only this certifier.
  # In a clone, headline.yaml certifies them on the test part.
  mnist_best: {data: mnist, preset: laptop, certify: {method: sequential}}
  cifar10_best: {data: cifar10, preset: laptop, certify: {method: sequential}}
  cifar10_best_sigma025: {base: cifar10_best, sigma: 0.25}

# Each figure is a target: figures/<figure>.pdf and results/reports/<figure>.html.
figures:
  fig1:
    caption: Risk bounds on MNIST, with and without adversarial training.
    labels: {empirical: Empirical (training data), test: Empirical (test data)}
    size: page
    legend: below
    curves: [bound, empirical, test]
    panels:
      - {title: With adversarial training, runs: [mnist]}
      - {title: Without adversarial training, runs: [mnist_plain]}
  fig2:
    caption: Risk bounds on CIFAR-10, with and without adversarial training.
    labels: {empirical: Empirical (training data), test: Empirical (test data)}
    size: page
    legend: below
    curves: [bound, empirical, test]
    panels:
      - {title: With adversarial training, runs: [cifar10]}
      - {title: Without adversarial training, runs: [cifar10_plain]}
  fig3:
    caption: The certified loss of smoothed networks, against the PGD error of unsmoothed ones.
    labels: {empirical: "Certified loss, smoothed"}
    sweep: {train.radius: [0, 0.5, 1]}
    size: [5.5, 3.4]
    runs:
      - {run: cifar10_ablation, curves: [empirical]}
      - {run: cifar10_unsmoothed, curves: [pgd]}
  fig4:
    caption: A learned prior against a random one, on MNIST.
    labels: {empirical: Empirical (training data)}
    size: page
    legend: below
    panels:
      - {title: Learned prior, runs: [mnist]}
      - {title: Random prior, runs: [mnist_random_prior]}
  fig5:
    caption: The effect of the smoothing noise and of the training attack's radius. At σ = 0.25, the votes cannot certify a radius beyond 0.8.
    labels: {empirical: Empirical (training data)}
    sweep: {train.radius: [0, 0.5, 1]}
    panels_by: curve
    size: [6.75, 5.6]
    legend: below
    panels:
      - {title: σ = 0.25, runs: [cifar10_sigma025]}
      - {title: σ = 0.5, runs: [cifar10_ablation]}
  fig6:
    caption: The same runs as Figure 5, trained without the KL term. At σ = 0.25, the votes cannot certify a radius beyond 0.8.
    labels: {empirical: Empirical (training data)}
    sweep: {train.radius: [0, 0.5, 1]}
    size: [6.75, 3.8]
    legend: below
    panels:
      - {title: "σ = 0.25, no KL term", runs: [cifar10_sigma025_no_kl]}
      - {title: "σ = 0.5, no KL term", runs: [cifar10_no_kl]}
  fig7:
    caption: Networks trained without noise, and smoothed only to be certified. At σ = 0.25, the votes cannot certify a radius beyond 0.8.
    labels: {empirical: Empirical (training data)}
    sweep: {train.radius: [0, 0.5, 1]}
    size: [5.5, 3.4]
    panels:
      - {title: "Trained at σ = 0, certified at σ = 0.25", runs: [cifar10_unsmoothed]}
  fig8:
    caption: The effect of dropout in the prior's training.
    labels: {empirical: Empirical (training data)}
    sweep: {prior.dropout: [0, 0.1, 0.2, 0.3, 0.5]}
    runs: [cifar10_radius05]
    panels_by: curve
    size: [6.75, 5.6]
    legend: below
  fig9:
    caption: The effect of the prior's width, which is the standard deviation s₀ of each weight.
    labels: {empirical: Empirical (training data), prior.std: prior std s₀}
    sweep: {prior.std: [0.005, 0.01, 0.015, 0.02, 0.03, 0.06]}
    runs: [cifar10_radius05]
    panels_by: curve
    size: [6.75, 4]
    legend: below
