# Where the default recipe of `train-semi` differs from the typed defaults.
augment: {sensor: 0.3}
train: {balance: 0.5, frozen_batch_norm_fraction: 0}
teacher: {trees: 40}
semi: {start: 0.3, smooth: 0.7, forest_exponent: 1.5, confidence_threshold: 0.6}
