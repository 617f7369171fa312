"""Sources, contractions and what is estimated from them."""
