"""From a file to prepared scenes: statistics, outliers, tiles, features, superpoints and the cache."""
