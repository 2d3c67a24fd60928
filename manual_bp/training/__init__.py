"""What the labs share: data, the one training loop, CUDA-graph replay and the run folder."""
