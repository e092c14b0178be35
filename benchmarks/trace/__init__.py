"""A trace of real jobs, replayed on virtual time through the queue and through two baselines."""
