"""Where MILPs come from: files, generators and users' functions."""
