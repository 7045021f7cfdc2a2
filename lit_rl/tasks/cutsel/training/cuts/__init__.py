"""The network and the rewards of the `cuts` component."""
