"""The environment, the measures of a solve, and the networks that are trained."""
