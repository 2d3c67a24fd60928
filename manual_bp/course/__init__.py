"""The course: `lessons` serves the first five labs, and `exercises` serves `learn` and `grade`."""
