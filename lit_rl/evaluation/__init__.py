"""Running held-out cases, and turning the pairs into a verdict."""

from lit_rl.evaluation.best import evaluate

__all__ = ["evaluate"]
