# The published semi-supervised method. `train-semi --recipe paper` applies it on top of paper.yaml.
data: {superpoints: paper}
network: {widths: [16, 64, 128, 256], ratios: [4, 4, 4, 4], head: [64]}
# The paper prints an unweighted cross-entropy, but its figures and its baselines' come from RandLA-Net's weighted one.
train: {epochs: 100, balance: 1}
