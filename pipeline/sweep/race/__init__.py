"""The default strategy, which climbs from the starting params with a model of its runs."""
