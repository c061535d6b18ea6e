"""Making a network a pure function of its drawn weights, so that it cannot remember a draw."""
