"""Solvers for modelling libraries, which attach a selector to the model that they build."""
