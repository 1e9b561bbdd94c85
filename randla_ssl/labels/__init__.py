"""Classes, labeled points, clicks and training targets."""
