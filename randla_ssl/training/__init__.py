"""What the training methods share: from a request to a plan, the loop, the time budget and distribution."""
