"""Non-personalised baselines."""
