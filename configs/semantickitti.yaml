# SemanticKITTI as RandLA-Net prepares it: coordinates alone, and four levels. Neither paper reports on it.
data: {grid: 0.06, detail: 1, points: 45056, batch: 6, channels: []}
network: {widths: [16, 64, 128, 256], ratios: [4, 4, 4, 4]}
weak: {count_cells: true}
