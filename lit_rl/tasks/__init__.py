"""Problems to learn. Each is imported on its own, with its own heavy dependencies."""
