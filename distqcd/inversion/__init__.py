"""`solve`: chooses even-odd form, method and precisions, and checks the answer."""
