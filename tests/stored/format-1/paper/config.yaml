seed: 0
minutes: null
data:
  grid: 0.5
  detail: 1
  points: 256
  batch: 2
  channels: [red, green, blue]
  derived: false
  superpoints: none
  standardize: false
  jitter: 0.35
  majority: true
augment: {turn: false, mirror: false, scale: 0.0, noise: 0.0, sensor: 0.0}
network:
  widths: [8, 16]
  ratios: [4, 4]
  neighbors: 16
  stem: 8
  head: [16]
  ramps: true
  dropout: 0.5
  momentum: 0.99
  absolute: true
  precision: float32
pretrain: {epochs: 1, steps: 2, learning_rate: 0.01, decay: 0.95, weight_decay: 0.0,
  local_weight: 1.0, share: 0.5}
train:
  epochs: 2
  steps: [40, 40]
  learning_rate: 0.01
  decay: 0.95
  weight_decay: 0.0
  balance: 0.0
  settle: 0.0
weak: {patch: 50, count_cells: false, propagation: 1.0, start: 0.375, top: 100, sigma: 1.0,
  temperature: 1.0}
teacher: {trees: 0, regions: true, doubt: 0.2, prior: 0.7, unbias: 0.9, sharpen: 3.0,
  label_weight: 10.0}
semi: {start: 0.5, pseudo_labels: true, optimize: true, threshold: 0.8, dissent: 1.0,
  smooth: 0.0, teacher: 0.0, aggregate: true, samples: 20, edges: 1.0, consistency: 1.0,
  agreement: 1.0, average: 0.99}
predict: {votes: 1, core: 0.6}
