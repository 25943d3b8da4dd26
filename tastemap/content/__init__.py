"""Item content as features, and its alignment with the behavioural manifold."""
