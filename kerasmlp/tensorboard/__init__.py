"""What TensorBoard shows of a run, and the event files that carry it."""
