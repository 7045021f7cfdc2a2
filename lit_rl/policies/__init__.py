"""TensorDict modules that act: in workers, in evaluation and in the programs of users."""
