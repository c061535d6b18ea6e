# The settings in the paper's text. What is not listed is the schema's default, the text's for MNIST.
# Under its own certifier, each radius holds alone, as in the paper.
algorithm1:
  bound: {simultaneous: false}
all:
  certify: {precision: tf32}  # What the authors' code runs its convolutions in. On a CPU this is float32.
data:
  mnist:
    model: mnist_paper
  cifar10:
    model: cifar10_paper
    prior:
      share: 0.7
      std: 0.01
      dropout: 0.2
      learning_rate: 5.0e-3
      decay_epochs: [60]
      crop_padding: 4
      flip: true
    posterior: {learning_rate: 1.0e-3, decay_epochs: [60]}
